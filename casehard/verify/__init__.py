"""Derives an image's properties from its bytes, blind to how it was made. Start at entry.py."""
