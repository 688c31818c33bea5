"""Passes from other packages."""
