"""Instruction sets: decoding, effects, encoding and printing, one package each."""
