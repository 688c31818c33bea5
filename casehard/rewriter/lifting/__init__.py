"""Finds an image's functions and follows them. An instruction set supplies a `Dialect` and a `Walk`."""
