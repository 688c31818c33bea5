"""A64, after the Arm Architecture Reference Manual (DDI 0487) and its R-profile supplement (DDI 0600)."""
