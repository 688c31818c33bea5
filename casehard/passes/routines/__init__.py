"""The routines and tables that the passes add to an image."""
