"""Lifting, lowering and linking for RV32 and RV64."""
