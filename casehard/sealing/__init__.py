"""The secret of a device, and the authenticated memory format of CONFIDAENT, section III."""
