"""The verifier for Cortex-M."""
