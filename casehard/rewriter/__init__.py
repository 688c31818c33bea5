"""Lifts an image to a program, takes the passes' edits, and packs the result back into flash."""
