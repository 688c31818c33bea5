"""The addresses that code forms: of functions, of data, and of its own labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from casehard.image.elf import SHF_EXECINSTR
from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.registers import GP, SP, ZERO
from casehard.model.ranges import merged, without
from casehard.rewriter.lifting.copied_code import sources_of_copies
from casehard.rewriter.lifting.walk import Key, Step
from casehard.rewriter.riscv.fetch import CONSTANT

_UPPER_HALF = re.compile(rb"(?=[\x17\x37\x97\xb7])")  # the low byte of lui and auipc
_PAIR_REACH = 12  # instructions


def _completed(image: Image, core: Core, address: int, register: int) -> int | None:
    """Returns the lower half that a nearby `addi` adds to the upper half in the register."""
    for _ in range(_PAIR_REACH):
        following = decode(image.read(address, 4), core)
        if following is None or following.flow in (Flow.JUMP, Flow.INDIRECT_JUMP):
            return None
        if following.n == register and following.name == "addi":
            return following.imm
        if following.writes >> register & 1:
            return None
        address += following.size
    return None


def upper_halves(image: Image, core: Core) -> Iterator[tuple[int, int, int]]:
    """Yields the address, register and result of all that looks like a `lui` or `auipc`, where it runs."""
    copies = (section.span for section in image.sections if section.flags & SHF_EXECINSTR)
    for span in without(merged([*image.executable, *copies]), sources_of_copies(image)):
        for match in _UPPER_HALF.finditer(image.read(span.start, span.size)):
            address = span.start + match.start()
            upper = decode(image.read(address, 4), core) if address % core.alignment == 0 else None
            if upper is not None and upper.d != ZERO:
                base = address if upper.name == "auipc" else 0
                yield address, upper.d, base + (upper.imm or 0) & (1 << core.xlen) - 1


def find_pairs(image: Image, core: Core) -> tuple[list[int], set[int]]:
    """Returns what all `lui` and `auipc` form, before any function is known: the image's addresses, and gp's values."""
    addresses, global_pointers = set[int](), set[int]()
    for address, register, high in upper_halves(image, core):
        if register == GP or image.read(high, 1) or image.read(high - 2048, 1) or image.read(high + 2047, 1):
            low = _completed(image, core, address + 4, register)
            (global_pointers if register == GP else addresses).update(() if low is None else (high + low,))
    return sorted(addresses), global_pointers


def _results(steps: dict[Key, Step], *names: str) -> Iterator[tuple[Instruction, int | None]]:
    for step in steps.values():
        if (instruction := step.instruction) and instruction.name in names and instruction.d not in (ZERO, SP):
            yield instruction, step.after.constant(instruction.d)


def addresses_built(steps: dict[Key, Step]) -> set[int]:
    """Returns the whole addresses that the steps form. A `lui` or `auipc` by itself is only half of one."""
    found = _results(steps, "addi", CONSTANT)
    return {value for made, value in found if value is not None and (made.name == "addi" or made.size > 4)}


def addresses_maybe_built(steps: dict[Key, Step]) -> set[int]:
    """Returns each upper half plus each lower half whose own is unknown, as where paths meet."""
    uppers = {value for _, value in _results(steps, "lui", CONSTANT) if value is not None}
    lowers = {added.imm or 0 for added, value in _results(steps, "addi") if value is None and added.n != SP}
    return {upper + lower for upper in uppers for lower in lowers}


def labels_among(image: Image, numbers: set[int], width: int, is_label: Callable[[int], bool]) -> Iterator[int]:
    """Yields the constants that are labels, and the labels in the tables that the others point to."""
    for number in numbers:
        if is_label(number):
            yield number
        table = image.initial_address(number)
        while table % width == 0 and is_label(entry := image.number(table, width) or 0):
            yield entry
            table += width
