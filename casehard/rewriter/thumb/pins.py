"""Keeps old entry addresses working: each gets a branch to the moved code, or a row in a lookup table."""

from __future__ import annotations

from dataclasses import dataclass, field

from casehard.model.ranges import Range
from casehard.rewriter.program import Program
from casehard.rewriter.space import Space

LABEL_SIZE = BRANCH_SIZE = 4
_SHORT_REACH = 2040


@dataclass
class Pins:
    space: Space
    label: int | None  # the word before each pinned function, if indirect calls are checked
    functions: list[int] = field(default_factory=list)
    looked_up: list[int] = field(default_factory=list)  # functions with no room for a pin
    vectors: dict[int, int] = field(default_factory=dict)  # handler address to where its wide branch lies


def _pin_vectors(program: Program, pins: Pins) -> None:
    """Two-byte handlers get a short branch to a wide one. One that cannot be pinned has its vectors changed."""
    space = pins.space
    pinned = [address for address in sorted(set(program.vectors.values())) if space.claim(Range(address, address + 2))]
    reset = program.vectors[1]
    if reset in program.handlers and reset in pinned:  # one address cannot lead to both
        pinned.remove(reset)
    for address in pinned:
        if space.claim(Range(address + 2, address + BRANCH_SIZE)):
            pins.vectors[address] = address
    for address in pinned:
        nearby = Range(address - _SHORT_REACH, address + _SHORT_REACH)
        if address not in pins.vectors and (island := space.first_fit(BRANCH_SIZE, 2, nearby)) is not None:
            pins.vectors[address] = island


def plan_pins(program: Program, reclaim: bool, label: int | None) -> Pins:
    pins = Pins(Space(program.reclaimable if reclaim else ()), label)
    _pin_vectors(program, pins)
    main_run = next(span for span in program.image.loaded if program.vector_table.start in span)
    for address, function in program.functions.items():
        if function.address_taken:
            wanted = Range(address - (0 if label is None else LABEL_SIZE), address + BRANCH_SIZE)
            fits = program.vector_table.start < address < main_run.end and pins.space.claim(wanted)
            (pins.functions if fits else pins.looked_up).append(address)
    return pins
