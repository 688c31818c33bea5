"""Turns the bytes of a user's text file into text. Every reader of such a file comes here."""

import io
import json


def open_text(data: bytes, errors: str = "replace") -> io.TextIOWrapper:
    """Reads UTF-8 or UTF-16, without the byte-order mark, and with each kind of line end as a newline.

    JSON's rule for the encoding suits all our formats, since they start with ASCII as JSON does.
    """
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors)
