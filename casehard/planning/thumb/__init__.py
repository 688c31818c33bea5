"""What is planned differently for Cortex-M."""
