"""Finds ROP gadgets, and tells which of them an attacker can still use."""
