"""A gadget, what it can do, the five counts, and the count of callable functions."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

DEFAULT_DEPTH, MOST_DEPTH = 6, 64


class Ending(StrEnum):
    """The indirect transfer that a gadget ends in."""

    RETURN = "return"
    JUMP = "jump"
    CALL = "call"
    SYSTEM_CALL = "system-call"


class Ability(StrEnum):
    """What a gadget does for an attacker."""

    LOAD = "load"
    MOVE = "move"
    READ = "read"
    WRITE = "write"
    PIVOT = "pivot"
    PRIVILEGED = "privileged"


class Reason(StrEnum):
    """Why a gadget is reachable, or is not."""

    UNPROTECTED = "unprotected"
    ENTRY = "entry"
    CASE = "case"
    SETJMP = "setjmp"
    ANY_RETURN = "any-return"
    RETURN_SITE = "return-site"
    NO_WAY_IN = "no-way-in"

    @property
    def reachable(self) -> bool:
        return self not in (Reason.RETURN_SITE, Reason.NO_WAY_IN)

    @property
    def sentence(self) -> str:
        return _SENTENCES[self]


_SENTENCES = {
    Reason.UNPROTECTED: "not all five properties hold, so a return or a call may go anywhere",
    Reason.ENTRY: "it starts a function that a pointer may call",
    Reason.CASE: "it starts a case of a jump table",
    Reason.SETJMP: "longjmp may resume there",
    Reason.ANY_RETURN: "it follows a call in an extension, whose returns are only kept to calls that were made",
    Reason.RETURN_SITE: "it follows a call, and only that call returns there",
    Reason.NO_WAY_IN: "no pointer, table or return can lead there",
}


@dataclass(slots=True)
class Gadget:
    """A short run of instructions that ends in an indirect transfer."""

    address: int
    code: bytes
    text: str  # the instructions, joined by "; "
    ending: Ending
    abilities: tuple[Ability, ...]
    function: str | None
    reason: Reason
    reachable: bool
    return_site: bool
    unconfined_store: bool
    stitchable: bool
    duplicates: tuple[int, ...] = ()  # the addresses of the gadgets that were folded into this one


@dataclass(frozen=True)
class GadgetCounts:
    """How many gadgets were found, and how many of them have each of a Gadget's four flags."""

    found: int
    reachable: int
    return_site: int
    unconfined_store: int
    stitchable: int


@dataclass(frozen=True)
class CallableCode:
    """The functions that a changed pointer can reach, and the code behind them: all that they call directly."""

    functions: int
    by_any_pointer: int  # each of the others is reached only from the calls through its own table
    instructions: int  # behind them
    all_instructions: int  # of the firmware, that can run
    share: float  # of those, from 0 to 1
    addresses: tuple[int, ...]  # of the functions

    def __str__(self) -> str:
        reach = f"{self.functions:,} function{'' if self.functions == 1 else 's'}, {self.by_any_pointer:,}"
        return f"{reach} of them by any pointer; {self.share:.0%} of the code lies behind them"
