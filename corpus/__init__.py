"""Test firmware: our own sources, recipes for third-party programs, and QEMU to run them."""
