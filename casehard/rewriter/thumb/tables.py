"""Recognises the ways that compilers write a `switch`, and reads their tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER, Access, Flow, Instruction
from casehard.isa.thumb.arithmetic import is_move
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import FLAGS, HI, HS, LO, LS, PC
from casehard.model.ranges import Range, align_up
from casehard.rewriter.lifting.walk import MOST_CASES
from casehard.rewriter.program import Table
from casehard.rewriter.values import State

_THUMB_1_NOP, _UNREACHABLE = b"\xc0\x46", b"\xfe\xde"
Earlier = Sequence[tuple[int, Instruction]]  # the instructions that lead to a jump, nearest first


def _place(access: Access) -> tuple[int, int] | None:
    return (access.base, access.offset) if access.index == NO_REGISTER and len(access.registers) == 1 else None


def _holds_index(register: int, where: int | tuple[int, int] | None, earlier: Earlier) -> bool:
    """Returns whether the register holds the index, which is in the register or the slot `where`.

    Unoptimised code compares one copy of the index, and loads another from the same slot.
    """
    if not isinstance(where, tuple):
        return register == where
    for _, instruction in earlier:
        if instruction.access and _place(instruction.access) == where and instruction.access.registers == (register,):
            return True
        if instruction.writes >> register & 1:
            break
    return False


def bound_of(index: int, earlier: Earlier, site: int) -> int | None:
    """Returns the number of cases that the nearest unsigned comparison of the index lets through."""
    where: int | tuple[int, int] | None = index
    extra, follower = None, site
    for position, (address, instruction) in enumerate(earlier):
        condition = instruction.operands.get("c") if instruction.flow is Flow.BRANCH else None
        if extra is None and condition in (HI, HS, LO, LS):
            taken = follower != address + instruction.size
            extra = {LS: 1, LO: 0}.get(condition if taken else condition ^ 1)
        elif extra is not None and instruction.writes & FLAGS:
            compared = instruction.name == "cmp" and _holds_index(instruction.n, where, earlier[position + 1 :])
            return instruction.imm + extra if compared and instruction.imm is not None else None
        elif isinstance(where, int) and instruction.writes >> where & 1:
            loaded_from = _place(instruction.access) if instruction.access else None
            where = instruction.m if is_move(instruction) else loaded_from
        follower = address
    return None


def read_rows(
    image: Image, start: int, width: int, count: int | None, target_of_row: Callable[[int], int | None]
) -> list[int]:
    """Returns the targets of a table in the code. It ends at its bound, or where the nearest later case begins."""
    targets: list[int] = []
    limit = start + MOST_CASES * width
    while len(targets) != count and (at := start + width * len(targets)) + width <= limit:
        if count is None and at + 2 == limit and image.read(at, 2) == _UNREACHABLE:
            break  # unoptimised code keeps the default case of a switch that covers every value
        target = target_of_row(len(targets))
        if target is None or start <= target < at + width or not image.read(target, 2):
            break
        targets.append(target)
        limit = min(limit, target) if target > start else limit
    return targets


def _table(
    image: Image, index: int, start: int, width: int, count: int | None, target_of: Callable[[int], int | None]
) -> Table | None:
    def target_of_row(row: int) -> int | None:
        entry = image.number(start + width * row, width)
        return None if entry is None else target_of(entry)

    targets = read_rows(image, start, width, count, target_of_row)
    return Table(index, targets, Range(start, align_up(start + width * len(targets), 2))) if targets else None


def before_pool(image: Image, table: Table, literals: Iterable[Range | None], may_be_padded: bool) -> Table:
    """Returns the table, cut short where literals begin inside it.

    A switch that covers every value has no bound, and literals may lie between its table and its first case.
    """
    start = table.data.start
    end = min((span.start for span in literals if span and start < span.start < table.data.end), default=None)
    if end is None:
        return table
    width = table.data.size // len(table.targets) if len(table.targets) > 1 else table.data.size
    if may_be_padded and end - start > 2 and image.read(end - 2, 2) == _THUMB_1_NOP:  # no `tbb` is padded so
        end -= 2
    return replace(table, targets=table.targets[: (end - start) // width], data=Range(start, end))


def _absorbing(table: Table | None, earlier: Earlier) -> Table | None:
    """Returns the table, with these instructions noted as needless once it is rebuilt."""
    return table and replace(table, absorbed=tuple(address for address, _ in earlier))


def _branch_table(image: Image, site: int, jump: Instruction, earlier: Earlier, before: State | None) -> Table | None:
    """Reads the table of `add rN, rBase, rIndex, lsl #2; mov pc, rN`: one `b.w` for each case."""
    add = earlier[0][1] if earlier else None
    if add is None or before is None or (add.name, add.d, add.operands.get("s")) != ("add", jump.m, 2 << 2):
        return None
    start = before.constant(add.n)
    if start is None or not 0 < start - site <= 4:
        return None
    count = bound_of(add.m, earlier[1:], earlier[0][0])
    targets: list[int] = []
    while len(targets) != count and (at := start + 4 * len(targets)) not in targets:
        entry = decode(image.read(at, 4))
        if entry is None or entry.flow is not Flow.JUMP or entry.size != 4:
            break
        targets.append(at + (entry.imm or 0))
    table = Table(add.m, targets, Range(start, start + 4 * len(targets)))
    return _absorbing(table, earlier[:1]) if targets else None


def _relative_table(image: Image, site: int, jump: Instruction, earlier: Earlier, before: State | None) -> Table | None:
    """Reads the table of `ldr rT, [rN, rIndex, lsl #2]; add rN, rT; bx rN`, in position-independent code."""
    if len(earlier) < 2 or before is None:
        return None
    add, access = earlier[0][1], earlier[1][1].access
    start = before.constant(jump.m)
    if access is None or start is None or not 0 < start - site <= 4 or (add.name, add.d) != ("add", jump.m):
        return None
    if (access.base, access.shift, access.registers) != (jump.m, 2, (add.m,)):
        return None
    count = bound_of(access.index, earlier[2:], earlier[1][0])
    table = _table(image, access.index, start, 4, count, lambda entry: start + entry - 1 & WORD if entry & 1 else None)
    return _absorbing(table, earlier[:2])


def find_table(
    image: Image, site: int, jump: Instruction, state: State, earlier: Earlier, previous: State | None
) -> Table | None:
    """Returns the table that the jump goes through. `previous` is the state one instruction earlier."""
    access = jump.access
    if jump.flow is Flow.TABLE:
        start = site + 4 if jump.n == PC else state.constant(jump.n)
        width, count = (1 if jump.name == "tbb" else 2), bound_of(jump.m, earlier, site)
        return None if start is None else _table(image, jump.m, start, width, count, lambda entry: site + 4 + 2 * entry)
    if access is not None and access.index != NO_REGISTER and access.shift == 2:
        start = state.constant(access.base)
        if start is None or not 0 < start - site <= 8:
            return None
        count = bound_of(access.index, earlier, site)
        return _table(image, access.index, start, 4, count, lambda entry: entry - 1 if entry & 1 else None)
    if jump.name == "bx":
        return _relative_table(image, site, jump, earlier, previous)
    return _branch_table(image, site, jump, earlier, previous) if jump.name == "mov" else None
