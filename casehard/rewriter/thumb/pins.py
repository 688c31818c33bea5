"""Keeps old entry addresses working: each gets a branch to the moved code, or a row in a lookup table."""

from __future__ import annotations

from dataclasses import dataclass, field

from casehard.model.errors import RefusalError
from casehard.model.ranges import Range, common
from casehard.rewriter.packing import LABEL_SIZE, PinPlan, Space
from casehard.rewriter.program import RESET, Program

BRANCH_SIZE = 4
# ARMv6-M has no long branch. A function's pin jumps through ip, and a vector's uses `bl`, with lr in ip.
_ARMV6M_FUNCTION_SIZE, _ARMV6M_VECTOR_SIZE = 16, 8
_SHORT_REACH = 2040


@dataclass
class Pins(PinPlan):
    label: int | None  # the word before each pinned function, if indirect calls are checked
    is_armv6m: bool = False
    vectors: dict[int, int] = field(default_factory=dict)  # handler address to where its wide branch lies
    islands: dict[int, int] = field(default_factory=dict)  # the same, for functions with room for a short one alone
    kept_clear: Range | None = None  # no function may stay in place here, however short

    def room(self, address: int) -> int:
        """Returns how many bytes a function's pin takes at its old address."""
        if address in self.islands:
            return 2
        return _ARMV6M_FUNCTION_SIZE - address % 4 if self.is_armv6m else BRANCH_SIZE


def _island_near(pins: Pins, address: int, size: int, alignment: int) -> int | None:
    """Claims room for a long jump that a 16-bit branch at `address` reaches, and returns its start."""
    return pins.space.first_fit(size, alignment, Range(address - _SHORT_REACH, address + _SHORT_REACH))


def _pin_vectors(program: Program, pins: Pins) -> None:
    """Claims a pin for each handler. Two-byte handlers get a short branch to an island.

    A handler that cannot be pinned has its vectors changed instead.
    """
    space, size = pins.space, _ARMV6M_VECTOR_SIZE if pins.is_armv6m else BRANCH_SIZE
    pinned = [address for address in sorted(set(program.vectors.values())) if space.claim(Range(address, address + 2))]
    reset = program.vectors[RESET]
    if reset in program.handlers and reset in pinned:  # one address cannot lead to both
        pinned.remove(reset)
    for address in pinned:
        if space.claim(Range(address + 2, address + size)):
            pins.vectors[address] = address
    for address in pinned:
        if address not in pins.vectors and (island := _island_near(pins, address, size, 2)) is not None:
            pins.vectors[address] = island


def _pin_on_islands(pins: Pins, main_run: Range) -> None:
    """Pins the functions that are shorter than ARMv6-M's long jump, by a short branch to an island."""
    moved = []
    for address in pins.looked_up:
        head = Range(address - (0 if pins.label is None else LABEL_SIZE), address + 2)
        has_head = main_run.covers(head) and pins.space.claim(head)
        if has_head and (island := _island_near(pins, address, _ARMV6M_FUNCTION_SIZE, 4)) is not None:
            pins.islands[address] = island
            moved.append(address)
    pins.functions += moved
    pins.looked_up = list(set(pins.looked_up) - set(moved))


def entry_stub_size(is_armv6m: bool) -> int:
    """Returns the fewest bytes that an entry stub takes at the old address."""
    return 2 if is_armv6m else BRANCH_SIZE


def _finish_entry_stubs(program: Program, pins: Pins, main_run: Range) -> None:
    """Claims the rest of each entry stub. One that a pointer may call is an ordinary pin, if its label fits."""
    for address in program.entry_stubs:
        is_taken, label = program.functions[address].address_taken, Range(address - LABEL_SIZE, address)
        fits = is_taken and address in main_run and (pins.label is None or pins.space.claim(label))
        (pins.functions if fits else pins.entry_stubs).append(address)
        if is_taken and not fits:
            pins.looked_up.append(address)
    stubs = program.entry_stubs if pins.is_armv6m else []
    too_short = [at for at in stubs if not pins.space.claim(Range(at + 2, at + pins.room(at)))]
    for address in too_short:
        if (island := _island_near(pins, address, _ARMV6M_FUNCTION_SIZE, 4)) is None:
            reason = "exempt code may call this function, and no long jump to its new place fits near it"
            raise RefusalError(address, reason, "leave it out", program.leaving_out(address))
        pins.islands[address] = island


def _keep_clear(pins: Pins) -> None:
    for span in common(pins.space.free, [pins.kept_clear]) if pins.kept_clear else ():
        pins.space.claim(span)


def plan_pins(
    program: Program, reclaim: bool, label: int | None, is_armv6m: bool = False, kept_clear: Range | None = None
) -> Pins:
    """Claims the pins in old code, before anything is packed. Without `reclaim`, there is room for none.

    No function is packed into `kept_clear`, whose words the core may take for vectors.
    """
    pins = Pins(label, is_armv6m, kept_clear=kept_clear, space=Space(program.reclaimable if reclaim else ()))
    main_run = next(span for span in program.image.loaded if program.vector_table.start in span)
    for address in program.entry_stubs:
        pins.space.claim(Range(address, address + entry_stub_size(is_armv6m)))
    _pin_vectors(program, pins)
    if is_armv6m:  # its functions' pins end in an address, which would serve as a vector
        _keep_clear(pins)
    _finish_entry_stubs(program, pins, main_run)
    entry_stubs = set(program.entry_stubs)
    for address, function in program.functions.items():
        if function.needs_label and address not in entry_stubs:
            wanted = Range(address - (0 if label is None else LABEL_SIZE), address + pins.room(address))
            fits = program.vector_table.start < address < main_run.end and pins.space.claim(wanted)
            (pins.functions if fits else pins.looked_up).append(address)
    if is_armv6m:
        _pin_on_islands(pins, Range(program.vector_table.end, main_run.end))
    _keep_clear(pins)
    pins.functions.sort()
    pins.looked_up.sort()
    return pins
