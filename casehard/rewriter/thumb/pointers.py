"""The addresses that a function forms: of other functions, of data, and of its own labels."""

from __future__ import annotations

import re
from collections.abc import Iterator

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER, Flow, Instruction
from casehard.isa.thumb.arithmetic import displacement
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.registers import LR, PC, SP
from casehard.model.ranges import Range, align_up
from casehard.rewriter.lifting.repair import literal_halfwords
from casehard.rewriter.lifting.walk import LABEL_REACH, Key, Knowledge, Step, Walk
from casehard.rewriter.program import Role
from casehard.rewriter.thumb.armv6m_idioms import bounded_tables
from casehard.rewriter.thumb.inline_arguments import arguments_behind

_TEXT, _LONGEST_TEXT = re.compile(rb"[\t\n\r\x1b -~]+\0"), 1024


def saves_link(instruction: Instruction | None) -> bool:
    access = instruction.access if instruction else None
    is_push = access and access.store and access.base == SP and access.writeback < 0 and not access.floating
    return bool(access and is_push and LR in access.registers)


def addresses_built(steps: dict[Key, Step]) -> set[int]:
    """Returns the constants that a function forms in the ways that a linker can fill in."""
    instructions = [(step.instruction, step) for step in steps.values() if step.instruction]
    relative = any(instruction.reads >> PC & 1 and not instruction.access for instruction, _ in instructions)
    found: set[int | None] = set()
    for instruction, step in instructions:
        if step.literal and instruction.access and not instruction.access.floating:
            found.update(step.after.constant(register) for register in instruction.access.registers)
        elif instruction.name == "movt" and step.after.constant(instruction.d) is None:  # paths met between the halves
            lows = (other.imm or 0 for other, _ in instructions if other.name == "movw")
            found.update((instruction.imm or 0) << 16 | low for low in lows)
        elif instruction.name == "movt" or (relative and instruction.name in ("add", "addw", "sub", "subw", "orr")):
            user = steps.get(step.next) if step.next and instruction.n == PC else None
            if not (user and user.literal and user.instruction and user.instruction.n == instruction.d):
                found.add(step.after.constant(instruction.d))
    tables = {step.table.data.start for step in steps.values() if step.table}
    return {number for number in found - tables if number is not None}


def data_in_code(image: Image, steps: dict[Key, Step]) -> Iterator[Range]:
    """Yields arguments behind a call, and what `adr` reaches: constants, and Arm's and IAR's strings."""
    tables = {step.table.data.start for step in steps.values() if step.table}
    for key, step in steps.items():
        call = step.instruction
        if call and call.flow is Flow.CALL and step.substitute:
            yield from filter(None, [arguments_behind(image, key.address + call.size, key.address + (call.imm or 0))])
    for step in steps.values():
        adr, following = step.instruction, steps.get(step.next) if step.next else None
        start = step.after.constant(adr.d) if adr and adr.n == PC and displacement(adr) is not None else None
        if adr is None or start is None or start % 4 or start in tables:
            continue
        access = following.access if following else None
        if following and access and (access.base, access.index) == (adr.d, NO_REGISTER):
            if following.literal:  # it moves with the function
                continue
            yield Range(start, align_up(start + access.offset + access.size, 2))
        if text := _TEXT.match(image.read(start, _LONGEST_TEXT)):
            yield Range(start, align_up(start + text.end(), 2))


def _sources(walk: Walk, key: Key, register: int) -> Iterator[Instruction]:
    """Yields the instructions that made a jump's target, nearest first, while they only move it or set bit 0."""
    for _, earlier in walk.earlier(key):
        if earlier.writes >> register & 1:
            yield earlier
            if (earlier.name, earlier.imm) not in (("orr", 1), ("mov", None)):
                return
            register = earlier.n if earlier.name == "orr" else earlier.m


def _looks_local(walk: Walk, key: Key, jump: Instruction) -> bool:
    """Returns whether the jump ignores the Thumb bit or sets it first, as one to a label must."""
    return jump.name == "mov" or any(source.name == "orr" and source.imm == 1 for source in _sources(walk, key, jump.m))


def _may_be_computed(walk: Walk, key: Key, step: Step) -> bool:
    """Returns whether the step may be a jump to one of the function's own labels."""
    jump = step.instruction
    if jump is None or jump.flow is not Flow.INDIRECT_JUMP or jump.access or jump.m == PC or jump.name == "add":
        return False
    if step.table:
        return False
    if step.problem and not step.problem.unbalanced:
        return jump.m != LR or _looks_local(walk, key, jump)
    return step.role is Role.COMPUTED or (step.role is Role.INDIRECT_TAIL_CALL and _looks_local(walk, key, jump))


def _table_starts(steps: dict[Key, Step], loads: list[Instruction]) -> set[int]:
    """Returns where the function's tables may start.

    Compilers reach a table from an anchor that many objects share, with an addition or the load's own offset.
    """
    sums = (
        step.after.constant(step.instruction.d)
        for step in steps.values()
        if step.instruction and step.instruction.name.startswith("add")
    )
    bases = addresses_built(steps) | {number for number in sums if number is not None}
    return {base + offset for base in bases for offset in {0, *(load.access.offset for load in loads if load.access)}}


def find_labels(known: Knowledge, walk: Walk, steps: dict[Key, Step]) -> dict[int, list[int]]:
    """Returns the newly found targets of computed jumps. An empty list means that they cannot be told."""
    sites = {
        key: step.instruction for key, step in steps.items() if step.instruction and _may_be_computed(walk, key, step)
    }
    if not sites:
        return {}
    image, literals, last = known.image, literal_halfwords(steps), max(key.address for key in sites)
    end = known.end_after(last)
    interior = {key.address + 2 for key, step in steps.items() if step.instruction and step.instruction.size == 4}

    def is_label(number: int) -> bool:
        address = number & ~1
        if not walk.entry < address < end or address in literals or address in interior:
            return False
        first = decode(image.read(address, 4))
        return first is not None and not (number & 1 and saves_link(first))

    bounded = bounded_tables(walk, steps, sites.items())
    rows = {key: [image.number(at) or 0 for at in range(span.start, span.end, 4)] for key, span in bounded.items()}
    exact = {key.address: sorted({row & ~1 for row in rows[key]}) for key in rows if all(map(is_label, rows[key]))}
    if news := {address: labels for address, labels in exact.items() if address not in known.labels}:
        return news
    sites = {key: jump for key, jump in sites.items() if known.labels.get(key.address) != exact.get(key.address, ())}
    ends = {span.start: span.end for span in bounded.values()}
    sources = [source for key, jump in sites.items() for source in _sources(walk, key, jump.m)]
    numbers, tables = set[int](), set[int]()
    for start in _table_starts(steps, sources) if sites else ():
        table = image.initial_address(start)
        while table % 4 == 0 and table != ends.get(start) and is_label(entry := image.number(table) or 0):
            numbers.add(entry)
            tables.add(start)
            table += 4
    # The next function may not be known yet, so a constant that lies far on is taken for data.
    furthest = max(last + (0 if numbers else LABEL_REACH), *numbers, *literals, *(key.address for key in steps))
    numbers |= {number for number in addresses_built(steps) - tables if number <= furthest and is_label(number)}
    # Where some lack the Thumb bit, those that have it are pointers to the functions that follow.
    labels = sorted({number for number in numbers if number % 2 == 0} or {number - 1 for number in numbers})
    if any(source.name == "add" and source.imm is None and source.m != PC for source in sources):
        labels = []  # a label plus a distance from a table
    elif not labels:
        return {}
    return {key.address: labels for key in sites if known.labels.get(key.address) not in (labels, [])}
