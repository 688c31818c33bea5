"""Firmware for the pass enclaves: a kernel and its enclaves."""
