"""A place in a script's text. What makes a word depends on where it stands, so the reader brings the pattern."""

from __future__ import annotations

import re
from pathlib import Path

from casehard.model.errors import InputError

_BLANK = re.compile(r"\s+|#[^\n]*|/\*.*?\*/", re.DOTALL)
_DIRECTIVE = re.compile(r'#\s*(?:include\s*["<]|ifn?def\b)|#(?:define|if)\b')
_QUOTED = re.compile(r'"[^"\n]*"')
_SKIPPED = re.compile(r'"[^"\n]*"|[^\s(){}/#"]+(?:/\*(?=\.\w|\())?|.', re.DOTALL)  # `lib/*.o` opens no comment


class Cursor:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self._text, self._position, self._line = path, text, 0, 1
        self._advance(0)

    @property
    def place(self) -> str:
        return f"{self.path}: line {self._line}"

    @property
    def at_end(self) -> bool:
        return self._position == len(self._text)

    def _advance(self, position: int) -> None:
        """Goes on to the next word, past blanks and comments."""
        while True:
            self._line += self._text.count("\n", self._position, position)
            self._position = position
            if _DIRECTIVE.match(self._text, position):
                raise InputError(f"{self.place}: this is for the C preprocessor; name the script that the build makes")
            if not (blank := _BLANK.match(self._text, position)):
                break
            position = blank.end()
        if self.sees("/*"):
            raise InputError(f"{self.place}: the comment never ends")

    def unexpected(self, wanted: str) -> InputError:
        found = self._text[self._position : self._position + 24].partition("\n")[0]
        return InputError(f"{self.place}: expected {wanted}, not {repr(found) if found else 'the end of the file'}")

    def sees(self, text: str) -> bool:
        return self._text.startswith(text, self._position)

    def peek(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._position)
        return found[0] if found else ""

    def take(self, wanted: re.Pattern[str] | str) -> str:
        """Steps over the wanted word and returns it. Returns "" if something else comes next."""
        if isinstance(wanted, str) and not self.sees(wanted):
            return ""
        found = wanted if isinstance(wanted, str) else self.peek(wanted)
        if found:
            self._advance(self._position + len(found))
        return found

    def expect(self, wanted: re.Pattern[str] | str, what: str = "") -> str:
        """Like `take`, but raises InputError if something else comes next."""
        if not (found := self.take(wanted)):
            raise self.unexpected(what or repr(wanted))
        return found

    def name(self, pattern: re.Pattern[str], what: str) -> str:
        """Takes a name, which may be in quotes."""
        return self.take(_QUOTED)[1:-1] or self.expect(pattern, what)

    def skip_group(self, opening: str, closing: str) -> None:
        """Steps over a bracket and all up to the one that closes it."""
        place, depth = self.place, 1
        self.expect(opening)
        while depth:
            if self.at_end:
                raise InputError(f"{place}: the {opening!r} is never closed")
            word = self.take(_SKIPPED)
            depth += (word == opening) - (word == closing)
