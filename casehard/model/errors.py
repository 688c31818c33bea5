"""The errors that casehard raises on purpose."""

from __future__ import annotations


class CasehardError(Exception):
    """The base of every error that casehard raises on purpose."""


class InputError(CasehardError):
    """A file or an option cannot be used as given."""


class RefusalError(CasehardError):
    """The firmware cannot be hardened safely."""

    def __init__(self, address: int, reason: str, remedy: str) -> None:
        super().__init__(address, reason, remedy)
        self.address = address
        self.reason = reason
        self.remedy = remedy

    def __str__(self) -> str:
        return f"cannot harden at {self.address:#010x}: {self.reason}\nremedy: {self.remedy}"
