"""The Thumb half of the rewriter."""
