"""Instruction masking for RV32, after CONFIDAENT."""
