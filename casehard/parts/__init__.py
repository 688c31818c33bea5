"""Facts about parts, as data."""
