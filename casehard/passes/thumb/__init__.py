"""The passes for Cortex-M."""
