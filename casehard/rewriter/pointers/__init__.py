"""Follows pointers through the lifted program, to find the calls through constant tables and the needless labels."""
