"""The protections, each a set of patches on the lifted program, and the routines that they call."""
