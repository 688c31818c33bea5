"""Firmware files, in and out."""
