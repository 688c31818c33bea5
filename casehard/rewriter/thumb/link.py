"""Links a Cortex-M program: packs its functions and routines into flash, and writes the pins and vectors."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from casehard.isa.instruction import EncodingError, Instruction
from casehard.isa.layout import Address, Data, Label, word
from casehard.isa.thumb.arithmetic import displacement, is_move
from casehard.isa.thumb.armv6m_assembler import Armv6mBlock
from casehard.isa.thumb.assembler import CONDITIONAL_REACH, TRAP, Block, branch
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.items import Item, Jump, LoadLiteral, Switch, parse
from casehard.isa.thumb.registers import IP
from casehard.isa.thumb.system import RESET
from casehard.model.errors import LEAVE_IT_OUT, RefusalError
from casehard.model.ranges import Range, align_up, common
from casehard.rewriter.output import PART, Layout
from casehard.rewriter.packing import pack, symbols_of
from casehard.rewriter.program import Program
from casehard.rewriter.tasks import first_switch
from casehard.rewriter.thumb.armv6m_jumps import through_register
from casehard.rewriter.thumb.lower import lower
from casehard.rewriter.thumb.pins import BRANCH_SIZE, Pins
from casehard.rewriter.thumb.splitting import SMALLEST_PART, split
from casehard.rewriter.thumb.transfer import FRAMES
from casehard.rewriter.unwinding import DebugLabel, Leads, Unwinder, with_frame_labels
from casehard.runtime.listing import Role, role_of

_CALL_REACH = 1 << 24
_ON_THE_WAY_TO_A_CALLEE = (Role.CALL_CHECK, Role.LOOKUP, Role.SHORTCUT)  # these start with the frame of a call


@dataclass
class Additions:
    """What the passes add beside their patches. Blocks that nothing refers to are left out."""

    blocks: dict[str, list[Item]] = field(default_factory=dict)
    aliases: dict[str, Hashable] = field(default_factory=dict)
    reset: str | None = None  # runs in place of the reset handler
    kept: set[str] = field(default_factory=set)  # stay although nothing refers to them


def _references(items: Sequence[Item]) -> set[Hashable]:
    """Returns the names that the items jump to or take the address of."""
    names: set[Hashable] = set()
    for item in items:
        if isinstance(item, Jump):
            names.add(item.target)
        elif isinstance(item, Switch):
            names.update(item.targets)
        elif isinstance(item, LoadLiteral | Data) and isinstance(item.value, Address):
            names.add(item.value.name)
    return names


def _addend(instruction: Instruction) -> tuple[int, int] | None:
    """Returns the source register and the constant, if the instruction only adds one. A move adds 0."""
    if is_move(instruction):
        return instruction.m, 0
    return None if (distance := displacement(instruction)) is None else (instruction.n, distance)


def _traced(items: Sequence[Item]) -> list[Item]:
    """Adds the labels with which a debugger can unwind through an added routine."""
    traced: list[Item] = []
    for item in with_frame_labels(items, FRAMES):
        traced += [*(Label(Leads(target)) for target in _references([item]) if not isinstance(item, Data)), item]
    return traced


def _gather(program: Program, additions: Additions, is_armv6m: bool) -> dict[Hashable, list[Item]]:
    """Returns the items of every moved function, and of the routines that they lead to."""
    listings: dict[Hashable, list[Item]] = {}
    for function in program.moved_functions():
        from_pin = parse("mov lr, ip") if is_armv6m and function.is_handler else []  # see `_pin_vector`
        listings[function.symbol] = with_frame_labels(from_pin + lower(function, is_armv6m), FRAMES)
    wanted: set[Hashable] = {additions.reset, *additions.kept}
    wanted = wanted.union(*map(_references, listings.values()))
    while fresh := [name for name in additions.blocks if name in wanted and name not in listings]:
        for name in fresh:
            items = additions.blocks[name]
            listings[name] = _traced(items) if role_of(name) in _ON_THE_WAY_TO_A_CALLEE else items
            wanted |= _references(listings[name])
    return listings


def _place(
    listings: Mapping[Hashable, list[Item]], pins: Pins, spare: Sequence[Range], far: bool, whole_only: Collection[int]
) -> tuple[dict[Hashable, Block], dict[Hashable, int]]:
    """Returns the blocks and their starts. The functions in `whole_only` are never split."""
    assemble = Armv6mBlock if pins.is_armv6m else Block
    blocks = {name: assemble(items, far=far) for name, items in listings.items()}
    in_place: dict[Hashable, int] = {}
    for address in pins.pinned:
        if pins.kept_clear and address in pins.kept_clear:
            continue
        name: Hashable = ("function", address)
        block = assemble(listings[name], address % 4, far) if address % blocks[name].alignment else blocks[name]
        if pins.keep_in_place(address, pins.room(address), block):
            blocks[name], in_place[name] = block, address
    starts = pack(blocks, in_place, pins.space, spare, padding=2)

    # The end of the last function in spare flash can still fill the largest hole that is left.
    last = max(starts, key=starts.__getitem__)
    hole = max(pins.space.free, key=lambda span: span.size, default=Range(0, 0))
    room = Range(align_up(hole.start, 4), hole.end)
    is_worthwhile = room.size >= SMALLEST_PART and any(starts[last] in span for span in spare)
    if is_worthwhile and not pins.is_armv6m and isinstance(last, tuple) and last[1] not in whole_only:
        parts = split(listings[last], blocks[last], room.size, far)
        if parts and starts[last] % parts[0].alignment == 0:
            blocks[last], blocks[PART, last[1]] = parts
            starts[PART, last[1]] = room.start
    return {name: blocks[name] for name in starts}, starts


def _write_pin(layout: Layout, address: int, place: int, code: bytes, literal_size: int = 0) -> None:
    """Writes the long jump for an old address at `place`. If that lies elsewhere, a short branch leads there."""
    layout.add_pin(place, code, literal_size)
    if place != address:
        layout.islands[place] = address
        layout.add_pin(address, branch(place - address, 2))


def _pin_function(layout: Layout, pins: Pins, address: int) -> None:
    name, place = ("function", address), pins.islands.get(address, address)
    if pins.is_armv6m:
        code = Armv6mBlock(through_register(name, IP), place % 4).encode(place, layout.symbols)
        _write_pin(layout, address, place, code, literal_size=4)
    else:
        _write_pin(layout, address, place, branch(layout.symbols[name] - place, BRANCH_SIZE))


def _pin_vector(layout: Layout, pins: Pins, address: int, target: int) -> None:
    place = pins.vectors[address]
    if pins.is_armv6m:
        _write_pin(layout, address, place, encode("mov ip, lr").code + branch(target - place - 2, 4, "l") + TRAP)
    else:
        _write_pin(layout, address, place, branch(target - place, BRANCH_SIZE))


def _write_vectors(program: Program, pins: Pins, reset: Hashable, layout: Layout) -> None:
    """Leads each vector to its moved handler: through a pin if it has one, or else by changing the vector."""
    for number, address in program.vectors.items():
        if not program.image.number(slot := program.vector_table.start + 4 * number):
            layout.writes[slot] = word(address + 1)
        target = layout.symbols[reset if number == RESET else ("handler", address)]
        if address not in pins.vectors and program.calls_vectors:
            reason = "the firmware calls handlers through the vector table, and this vector would have to change"
            raise RefusalError(address, reason, "leave out --no-reclaim")
        is_named = number != RESET and address + 1 in program.used_by_code
        if address not in pins.vectors and is_named and first_switch(program):
            reason = "a kernel may compare this handler with its vector, as FreeRTOS does, and that must change"
            raise RefusalError(address, reason, "leave out --no-reclaim")
        if address not in pins.vectors:
            skipped = 2 if pins.is_armv6m and number != RESET else 0  # the `mov lr, ip` that undoes a pin's `bl`
            layout.writes[slot] = word(target + skipped + 1)
        elif address not in layout.writes:
            _pin_vector(layout, pins, address, target)
        if number == RESET:
            layout.entry = (address if address in pins.vectors else target) + 1


def link(
    program: Program, pins: Pins, additions: Additions, spare: Sequence[Range], reclaimed: Sequence[Range]
) -> Layout:
    """Returns the layout of the patched program, in the holes that `pins` leaves and in `spare` flash."""
    listings = _gather(program, additions, pins.is_armv6m)
    listed = (item for items in listings.values() for item in items)
    estimate = sum(4 for item in listed if not (isinstance(item, Label) and isinstance(item.name, DebugLabel)))
    code = common((span for function in program.all_functions() for span in function.code), program.image.loaded)
    first = min(span.start for span in code)
    spare = [span for span in spare if span.start + estimate - first <= _CALL_REACH] or spare
    reach = [*code, *(Range(span.start, min(span.end, span.start + estimate)) for span in spare)]
    extent = Range(min(span.start for span in reach), max(span.end for span in reach))
    if extent.size > _CALL_REACH:
        reason = "the code and the spare flash span more than the 16 MB that a call can reach"
        raise RefusalError(extent.end, reason, "name nearer flash with --spare-flash")
    trusted = {function.address for function in program.functions.values() if function.trusted_as}
    blocks, starts = _place(listings, pins, spare, extent.size >= CONDITIONAL_REACH, whole_only=trusted)
    # A shared tail is reached by its node's label, from another function.
    symbols = symbols_of(program, blocks, starts, additions.aliases, lambda label: not isinstance(label, DebugLabel))
    layout = Layout(TRAP, list(reclaimed), symbols, unwinder=Unwinder(FRAMES, _addend))
    for name, block in blocks.items():
        try:
            layout.add_block(name, starts[name], block, block.encode(starts[name], symbols))
        except EncodingError as error:
            where = name[1] if isinstance(name, tuple) else starts[name]
            raise RefusalError(where, f"a function cannot be laid out: {error}", LEAVE_IT_OUT) from error
    if pins.label is not None:
        layout.add_call_labels(pins.functions, word(pins.label))
    for address in pins.pinned:
        if symbols["function", address] != address:
            _pin_function(layout, pins, address)
    _write_vectors(program, pins, additions.reset or ("function", program.vectors[RESET]), layout)
    return layout
