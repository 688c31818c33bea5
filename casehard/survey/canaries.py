"""Recognises stack canaries in lifted Thumb code."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from casehard.rewriter.program import Function, Node, Program, Role
from casehard.rewriter.thumb.transfer import address_of
from casehard.rewriter.values import Kind, number_of
from casehard.survey.thumb import accesses

_COMPARISONS = ("eor", "cmp", "sub", "teq")
_REACH = 6  # instructions from a load of the canary to its use


class _Uses(NamedTuple):
    """The fixed words that a function only reads, by what it does with them."""

    saved: set[int]  # to its frame
    compared: set[int]


def _soon_after(node: Node) -> Iterator[Node]:
    following = node.next
    for _ in range(_REACH):
        if following is None:
            return
        yield following
        following = following.next


def _uses(function: Function) -> _Uses:
    saved, compared, written = set[int](), set[int](), set[int]()
    for node, access in accesses(function):
        source = number_of(address_of(access, node.before), Kind.CONSTANT)
        if source is None or access.size != 4 or access.floating or node.literal:
            continue
        if access.store:
            written.add(source)
            continue
        register = access.registers[0]
        user = next((later for later in _soon_after(node) if later.reads >> register & 1), None)
        use = user.instruction if user else None
        if user and use and use.access and use.access.store and register in use.access.registers:
            saved |= {source} if number_of(address_of(use.access, user.before), Kind.STACK) is not None else set()
        elif use and use.name in _COMPARISONS and use.imm is None:
            compared.add(source)
    return _Uses(saved - written, compared)


def functions_with_canaries(program: Program) -> int:
    """Counts the functions that copy one fixed word to their frame, compare the two, and may then never return.

    The comparison may have been outlined, so it is also enough that all of several callers make the copy.
    """
    callers: dict[int | None, list[_Uses]] = {}
    for function in program.functions.values():
        if stops := {node.callee for node in function.with_role(Role.CALL) if node.next is None}:
            uses = _uses(function)
            for callee in stops:
                callers.setdefault(callee, []).append(uses)
    counts = [sum(bool(uses.saved & uses.compared) for uses in group) for group in callers.values()]
    for group in callers.values():
        savers = [uses.saved for uses in group if uses.saved]
        # The C library's own wrapper is one caller that makes no copy.
        if len(savers) >= max(3, len(group) - 1) and set.intersection(*savers):
            counts.append(len(savers))
    return max(counts, default=0)
