"""The cost of confined extensions, their sweep, and real Linux modules."""
