"""The few functions that a call through a pointer is likely to reach. A comparison is quicker than the check."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from zlib import crc32

from casehard.rewriter.program import Function, Node, Program
from casehard.rewriter.values import Kind, Value

_MOST_TARGETS, _MOST_CALLERS_UP = 2, 2


def table_stub_name(entries: Sequence[int], register: str = "t1") -> str:
    """Returns the name of the shortcut that lets a call reach only these entries. Calls with the same ones share it."""
    return f"shortcut_only_{register}_{entries[0]:x}_{crc32(repr(entries).encode()):08x}"


class LikelyTargets:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._calls: dict[int, list[tuple[Function, Node]]] = defaultdict(list)
        for function in program.all_functions():
            for node in function.nodes:
                if node.callee is not None:
                    self._calls[node.callee].append((function, node))

    def _pointers(self, function: Function, value: Value | None, callers_up: int) -> set[int | None]:
        """Returns the constant in `value`, or the constants that callers pass. None stands for any other."""
        if value is not None and value.kind is Kind.CONSTANT:
            return {value.number}
        calls = self._calls[function.address]
        if value is None or value.kind is not Kind.ENTRY or function.address_taken or not calls or not callers_up:
            return {None}
        passed = (self._pointers(caller, call.before.registers[value.number], callers_up - 1) for caller, call in calls)
        return set[int | None]().union(*passed)

    def of(self, function: Function, call: Node) -> tuple[int, ...]:
        """Returns the old addresses of the call's likely targets, if there are only a few."""
        held = call.before.registers[call.register] if call.register >= 0 else None
        pointers, functions = self._pointers(function, held, _MOST_CALLERS_UP) - {0}, self._program.functions
        entries = sorted(-1 if pointer is None else pointer - self._program.code_bit for pointer in pointers)
        are_callable = all(at in functions and functions[at].needs_label and not functions[at].stays for at in entries)
        return tuple(entries) if are_callable and len(entries) <= _MOST_TARGETS else ()
