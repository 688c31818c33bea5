"""Keeps old entry addresses working: each gets a branch to the moved code, or a row in a lookup table."""

from __future__ import annotations

from dataclasses import dataclass, field

from casehard.model.errors import RefusalError
from casehard.model.ranges import Range
from casehard.rewriter.program import Program
from casehard.rewriter.space import Space

LABEL_SIZE = BRANCH_SIZE = 4
# ARMv6-M has no long branch. A function's pin jumps through ip, and a vector's uses `bl`, with lr in ip.
_ARMV6M_FUNCTION_SIZE, _ARMV6M_VECTOR_SIZE = 16, 8
_SHORT_REACH = 2040


@dataclass
class Pins:
    space: Space
    label: int | None  # the word before each pinned function, if indirect calls are checked
    is_armv6m: bool = False
    functions: list[int] = field(default_factory=list)
    looked_up: list[int] = field(default_factory=list)  # functions with no room for a pin
    entry_stubs: list[int] = field(default_factory=list)  # pins with no label
    vectors: dict[int, int] = field(default_factory=dict)  # handler address to where its wide branch lies
    islands: dict[int, int] = field(default_factory=dict)  # the same, for functions with room for a short one alone

    def room(self, address: int) -> int:
        """The bytes that a pinned function has at its old address."""
        if address in self.islands:
            return 2
        return _ARMV6M_FUNCTION_SIZE - address % 4 if self.is_armv6m else BRANCH_SIZE


def _pin_vectors(program: Program, pins: Pins) -> None:
    """Two-byte handlers get a short branch to a wide one. One that cannot be pinned has its vectors changed."""
    space, size = pins.space, _ARMV6M_VECTOR_SIZE if pins.is_armv6m else BRANCH_SIZE
    pinned = [address for address in sorted(set(program.vectors.values())) if space.claim(Range(address, address + 2))]
    reset = program.vectors[1]
    if reset in program.handlers and reset in pinned:  # one address cannot lead to both
        pinned.remove(reset)
    for address in pinned:
        if space.claim(Range(address + 2, address + size)):
            pins.vectors[address] = address
    for address in pinned:
        nearby = Range(address - _SHORT_REACH, address + _SHORT_REACH)
        if address not in pins.vectors and (island := space.first_fit(size, 2, nearby)) is not None:
            pins.vectors[address] = island


def _pin_on_islands(pins: Pins, main_run: Range) -> None:
    """Many functions are shorter than ARMv6-M's long jump."""
    moved = []
    for address in pins.looked_up:
        head = Range(address - (0 if pins.label is None else LABEL_SIZE), address + 2)
        if main_run.covers(head) and pins.space.claim(head):
            nearby = Range(address - _SHORT_REACH, address + _SHORT_REACH)
            if (island := pins.space.first_fit(_ARMV6M_FUNCTION_SIZE, 4, nearby)) is not None:
                pins.islands[address] = island
                moved.append(address)
    pins.functions += moved
    pins.looked_up = list(set(pins.looked_up) - set(moved))


def entry_stub_size(is_armv6m: bool) -> int:
    """The least that one takes at the old address."""
    return 2 if is_armv6m else BRANCH_SIZE


def _finish_gates(program: Program, pins: Pins, main_run: Range) -> None:
    """A gate that a pointer may lead to is an ordinary pin, if its label fits."""
    for address in program.entry_stubs:
        is_taken, label = program.functions[address].address_taken, Range(address - LABEL_SIZE, address)
        fits = is_taken and address in main_run and (pins.label is None or pins.space.claim(label))
        (pins.functions if fits else pins.entry_stubs).append(address)
        pins.looked_up += [address] * (is_taken and not fits)
    short = [
        at for at in program.entry_stubs if pins.is_armv6m and not pins.space.claim(Range(at + 2, at + pins.room(at)))
    ]
    for address in short:
        nearby = Range(address - _SHORT_REACH, address + _SHORT_REACH)
        if (island := pins.space.first_fit(_ARMV6M_FUNCTION_SIZE, 4, nearby)) is None:
            reason = "exempt code may call this function, and no long jump to its new place fits near it"
            raise RefusalError(address, reason, "leave it out", program.leaving_out(address))
        pins.islands[address] = island


def plan_pins(program: Program, reclaim: bool, label: int | None, is_armv6m: bool = False) -> Pins:
    pins = Pins(Space(program.reclaimable if reclaim else ()), label, is_armv6m)
    main_run = next(span for span in program.image.loaded if program.vector_table.start in span)
    for address in program.entry_stubs:
        pins.space.claim(Range(address, address + entry_stub_size(is_armv6m)))
    _pin_vectors(program, pins)
    _finish_gates(program, pins, main_run)
    gates = set(program.entry_stubs)
    for address, function in program.functions.items():
        if function.address_taken and address not in gates:
            wanted = Range(address - (0 if label is None else LABEL_SIZE), address + pins.room(address))
            fits = program.vector_table.start < address < main_run.end and pins.space.claim(wanted)
            (pins.functions if fits else pins.looked_up).append(address)
    if is_armv6m:
        _pin_on_islands(pins, Range(program.vector_table.end, main_run.end))
    pins.functions.sort()
    pins.looked_up.sort()
    return pins
