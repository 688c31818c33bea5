"""The verifier for masked and sealed RV32 images."""
