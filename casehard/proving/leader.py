"""Runs the original from the start of a block to each of its ends."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from casehard.isa.instruction import Flow
from casehard.proving.hints import Hints
from casehard.proving.machine import Machine
from casehard.proving.path import Path, UnsupportedError
from casehard.proving.terms import LINK, Term, Value, leaf

TRAP_RETURN = leaf("trap return")
_SPENT = leaf("spent return address")
MOST_STEPS, MOST_PATHS = 20_000, 1024
_LOOKAHEAD, _MOST_CHECKS = 16, 2


class Way(Enum):
    """How control leaves."""

    JUMP = auto()
    CALL = auto()
    INDIRECT = auto()  # a tail call by pointer, a switch or a computed jump
    RETURN = auto()
    STOP = auto()


class End(NamedTuple):
    """How one path through a block of the original ends."""

    path: Path
    way: Way
    target: Value  # as a function pointer
    address: int | None = None  # where that is known, and lies in the hardened code


def destination(machine: Machine, path: Path, target: Value) -> int | None:
    """The address that a jump to `target` reaches, if it is known.

    A return address that is jumped to is spent, so that it does not tell later states apart.
    """
    if isinstance(target, Term):
        if target.op == "site":
            path.registers[:] = [_SPENT if value is target else value for value in path.registers]
        target = path.resolve(target)
    return target & ~1 if isinstance(target, int) and target & machine.code_bit == machine.code_bit else None


class Leader:
    def __init__(self, machine: Machine, hints: Hints) -> None:
        self._machine, self._hints = machine, hints
        self._before_switch: dict[int, bool] = {}

    def ends(self, start: Path) -> list[End]:
        """The end of every path through the block that `start` is at."""
        pending, found = [start], list[End]()
        start.forks = pending
        while pending:
            found.append(self._run(pending.pop()))
            if len(found) > MOST_PATHS:
                raise UnsupportedError("it has too many paths")
        return found

    def _run(self, path: Path) -> End:
        while len(path.visited) < MOST_STEPS:
            flow, target = self._machine.step(path)
            if flow is Flow.NEXT and isinstance(target, int):
                path.pc = target & ~1
                if self._has_many_checks(path) and path.pc in self._hints.moved and (end := self.end_at(path, target)):
                    return end
            elif flow is Flow.TRAP:
                return End(path, Way.STOP, 0)
            elif end := self.end_at(path, target, flow is Flow.CALL):
                return end
        raise UnsupportedError("it is too long")

    def _has_many_checks(self, path: Path) -> bool:
        """Whether to end the block early.

        Each inline check forks the hardened code, so a block ends after a few stores through pointers.
        """
        if self._hints.manifest.isolation != "checks" or path.predicates:
            return False
        return path.epoch >= _MOST_CHECKS

    def end_at(self, path: Path, target: Value, is_call: bool = False) -> End | None:
        """How the block ends with a transfer to `target`.

        None where the block goes on: in millicode and the like, and from the bound of a switch to its jump.
        """
        if target in (LINK, TRAP_RETURN) and not is_call:
            return End(path, Way.RETURN, target)
        address, hints = destination(self._machine, path, target), self._hints
        if address is None or hints.is_foreign(address) or (address == 0 and address not in hints.moved):
            return End(path, Way.CALL if is_call else Way.INDIRECT, target)
        path.pc = address
        if address in hints.old_entries or (not is_call and address in hints.moved and not self._is_switch(address)):
            return End(path, Way.CALL if is_call else Way.JUMP, address | self._machine.code_bit, address)
        return None

    def _is_switch(self, start: int) -> bool:
        """Whether the straight code from here ends in a switch's jump."""
        if start not in self._before_switch:
            address, found = start, False
            for _ in range(_LOOKAHEAD):
                if (instruction := self._machine.decode(self._hints.original, address)) is None:
                    break
                if instruction.flow is Flow.CALL:  # perhaps of a helper that reads a table behind the call
                    found = self._machine.code_bit == 1 and address + instruction.size not in self._hints.moved
                elif instruction.flow in (Flow.TABLE, Flow.INDIRECT_JUMP):
                    found = self._machine.may_be_switch(instruction)
                if instruction.flow is not Flow.NEXT:
                    break
                address += instruction.size
            self._before_switch[start] = found
        return self._before_switch[start]
