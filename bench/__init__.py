"""Benchmarks, sweeps, worked examples and the field survey. Each make target runs one module."""
