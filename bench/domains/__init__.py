"""The cost of domains, and their worked example."""
