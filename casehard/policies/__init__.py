"""Policies: their schema, the built-in ones, and how an image is judged against one."""
