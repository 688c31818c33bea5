"""The cost of enclaves, and their worked example."""
