"""The verifier for RV32 and RV64 in machine mode."""
