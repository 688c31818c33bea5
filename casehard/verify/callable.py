"""Counts the functions that a changed pointer can reach, and the code behind them. No property rests on this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from casehard.isa.instruction import Flow, Instruction
from casehard.model.gadgets import CallableCode
from casehard.runtime.listing import Role
from casehard.verify.context import Context
from casehard.verify.walker import Walker

_DIRECT = (Flow.BRANCH, Flow.JUMP, Flow.CALL)


class Shortcuts(ABC):
    """Finds the code that compares a call's pointer with constants, and goes straight to the function that matches.

    That is a run of walked instructions which only compare and branch, and which ends in the label check or in the
    violation `call`. Its exits need no label.
    """

    def __init__(self, context: Context) -> None:
        self._context = context

    @abstractmethod
    def _decode(self, address: int) -> Instruction | None: ...

    @abstractmethod
    def _only_uses_scratch(self, instruction: Instruction) -> bool: ...

    @abstractmethod
    def _compares_pointer(self, instruction: Instruction) -> bool: ...

    @abstractmethod
    def _follow(self, address: int, instruction: Instruction, constants: dict[int, int | None]) -> int | None:
        """Updates the registers' `constants`. Returns where a jump through one of them goes."""

    def _ends_search(self, target: int | None) -> bool:
        routine = self._context.facts.routines.get(target) if target is not None else None
        is_check = self._context.facts.role_at(target) is Role.CALL_CHECK
        return routine is not None and (is_check or routine.name == "violation_call")

    def targets(self) -> set[int]:
        found, exits, constants = set[int](), set[int](), dict[int, int | None]()
        start: int | None = None  # of the first comparison in the present run
        for address in sorted(self._context.facts.walked):
            if (instruction := self._decode(address)) is None or not self._only_uses_scratch(instruction):
                start = None
                continue
            if start is None and self._compares_pointer(instruction):
                start, exits = address, set()
            if start is None:
                continue
            target = self._follow(address, instruction, constants)
            target = address + (instruction.imm or 0) if instruction.flow in _DIRECT else target
            if self._ends_search(target):
                found.update(exit for exit in exits if not start <= exit <= address)
                start = None
            elif target is not None and instruction.flow is not Flow.CALL:
                exits.add(target)
            elif instruction.flow is not Flow.NEXT:
                start = None
        return found & self._context.facts.walked


def _code_behind(walker: Walker[Any], entries: Iterable[int]) -> set[int]:
    """Returns the instructions of these functions, and of all that they call directly."""
    pending, seen = set(entries), set[int]()
    # What was only jumped to has been walked as a part of the functions that lead there.
    if inner := pending - walker.code.keys():
        pending.update(entry for entry, code in walker.code.items() if not inner.isdisjoint(code))
    while pending:
        seen.add(entry := pending.pop())
        pending |= walker.callees.get(entry, set()) - seen
    return set[int]().union(*(walker.code.get(entry, ()) for entry in seen))


def count_callable(walker: Walker[Any], checked: set[int], by_shortcut: set[int], roots: set[int]) -> CallableCode:
    """Counts the functions that pass the label check, and those that only a shortcut leads to.

    The whole is what they and the `roots` lead to. Code that only the manifest names cannot run, and is left out.
    """
    functions = checked | by_shortcut
    behind, whole = len(_code_behind(walker, functions)), len(_code_behind(walker, functions | roots))
    share = round(behind / max(whole, 1), 3)
    return CallableCode(len(functions), len(checked), behind, whole, share, tuple(sorted(functions)))
