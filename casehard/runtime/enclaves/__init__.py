"""The enclaves' first stage and monitor, and the table that they read."""
