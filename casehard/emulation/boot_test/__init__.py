"""The boot test: runs an image and its hardened copy on a modelled core, with made-up devices."""
