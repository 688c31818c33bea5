"""The errors that casehard raises on purpose."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from casehard.model.settings import ONLY_CFI, STACK, Setting

Key = tuple[str | int, ...]  # of a policy: the names of its tables, and positions from 0 in lists

# Remedies that many refusals share. Each is something that a user with no source can do.
LEAVE_IT_OUT = "leave this function out, if you trust it"
ONLY_CHECK_CALLS = "harden it with --pass cfi alone"
AUDIT_INSTEAD = "no option avoids this; `casehard check --policy audit` still reports what the image offers an attacker"


class CasehardError(Exception):
    """The base of every error that casehard raises on purpose."""


class InputError(CasehardError):
    """A file or an option cannot be used as given."""


@contextmanager
def error_context(place: object) -> Iterator[None]:
    """Puts `place`, such as a file's name, in front of the message of an InputError that is raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


@contextmanager
def file_errors(failure: str) -> Iterator[None]:
    """Turns what the system says against a file or its name into an InputError that starts with `failure`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{failure}: no file can have that name ({error})") from error


class PolicyKeyError(InputError):
    """A value of a policy cannot be used. `policies.lines.with_lines` adds its file and line."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(key, problem)
        self.key, self.problem = key, problem

    def __str__(self) -> str:
        path = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in self.key)[1:]
        return f"{path:.160}: {self.problem}"


class RefusalError(CasehardError):
    """The firmware cannot be hardened safely. `others` holds what else the same step has met."""

    def __init__(self, address: int, reason: str, remedy: str, setting: Setting | None = None) -> None:
        super().__init__(address, reason, remedy, setting)
        self.setting, self.others = setting, list[RefusalError]()
        self.address = address
        self.reason = reason
        self.remedy = remedy

    @property
    def advice(self) -> str:
        """The remedy, with the policy line that carries it out and the protection which that line gives up."""
        if self.setting is None:
            return self.remedy
        loss = f", which loses {self.setting.loss}" if self.setting.loss and self.setting.key != STACK else ""
        return f"{self.remedy}{loss}; in a policy: {self.setting}"

    def __str__(self) -> str:
        return f"cannot harden at {self.address:#010x}: {self.reason}\nremedy: {self.advice}"


def only_cfi_possible(address: int, reason: str) -> RefusalError:
    """Returns the refusal for firmware that can have its calls checked, but no other protection."""
    return RefusalError(address, reason, ONLY_CHECK_CALLS, ONLY_CFI)
