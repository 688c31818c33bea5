"""A32 and T32 on A- and R-profile cores, after the Arm Architecture Reference Manuals (DDI 0406C, DDI 0487)."""
