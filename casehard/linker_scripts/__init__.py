"""The memory map in a GNU ld script. Follows the manual of ld 2.40, chapter 3."""
