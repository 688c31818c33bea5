"""The self-tests of mbedTLS, as firmware."""
