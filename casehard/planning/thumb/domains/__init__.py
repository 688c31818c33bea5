"""Plans the pass `domains`: which function is which task, and the MPU regions of each."""
