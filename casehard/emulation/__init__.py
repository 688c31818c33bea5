"""Runs firmware in Unicorn: the boot test, and the model of the masked core."""
