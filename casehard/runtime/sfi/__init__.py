"""The host's C runtime for confined AArch64 objects, and what confined code must keep to."""
