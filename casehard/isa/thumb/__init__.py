"""Thumb-2, after the ARMv7-M (DDI 0403E) and ARMv8-M (DDI 0553) Architecture Reference Manuals."""
