"""Packs functions and routines into flash, and produces the bytes to write."""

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
from casehard.rewriter.output import PART, Layout, Placed
from casehard.rewriter.program import Program
from casehard.rewriter.space import Space, lack_of_flash
from casehard.rewriter.tasks import first_switch
from casehard.rewriter.thumb.armv6m_jumps import through_register
from casehard.rewriter.thumb.lower import lower
from casehard.rewriter.thumb.pins import BRANCH_SIZE, LABEL_SIZE, Pins
from casehard.rewriter.thumb.splitting import SMALLEST_PART, split
from casehard.rewriter.thumb.transfer import FRAMES
from casehard.rewriter.unwinding import Leads, Mark, Unwinder, with_frame_labels

_CALL_REACH = 1 << 24
_ON_THE_WAY_TO_A_CALLEE = ("check_", "lookup", "shortcut_")  # routines that start with the frame of a call


@dataclass
class Additions:
    """What the passes add beside their patches. Blocks that nothing refers to are left out."""

    blocks: dict[str, list[Item]] = field(default_factory=dict)
    aliases: dict[str, Hashable] = field(default_factory=dict)
    reset: str | None = None  # runs in place of the reset handler
    kept: set[str] = field(default_factory=set)  # stay although nothing refers to them


def _references(items: Sequence[Item]) -> set[Hashable]:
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
    if is_move(instruction):
        return instruction.m, 0
    return None if (distance := displacement(instruction)) is None else (instruction.n, distance)


def _traced(items: Sequence[Item]) -> list[Item]:
    traced: list[Item] = []
    for item in with_frame_labels(items, FRAMES):
        traced += [*(Label(Leads(target)) for target in _references([item]) if not isinstance(item, Data)), item]
    return traced


def _gather(program: Program, additions: Additions, is_armv6m: bool) -> dict[Hashable, list[Item]]:
    listings: dict[Hashable, list[Item]] = {}
    for function in program.moved_functions():
        from_pin = parse("mov lr, ip") if is_armv6m and function.is_handler else []  # a changed vector leads past it
        listings[function.symbol] = with_frame_labels(from_pin + lower(function, is_armv6m), FRAMES)
    wanted: set[Hashable] = {additions.reset, *additions.kept}
    wanted = wanted.union(*map(_references, listings.values()))
    while fresh := [name for name in additions.blocks if name in wanted and name not in listings]:
        for name in fresh:
            items = additions.blocks[name]
            listings[name] = _traced(items) if name.startswith(_ON_THE_WAY_TO_A_CALLEE) else items
            wanted |= _references(listings[name])
    return listings


def _place(
    listings: Mapping[Hashable, list[Item]], pins: Pins, spare: Sequence[Range], far: bool, whole_only: Collection[int]
) -> dict[Hashable, tuple[int, Block]]:
    """A pinned function that still fits at its old address needs no branch. The rest go largest first."""
    placed: dict[Hashable, tuple[int, Block]] = {}
    lay_out = Armv6mBlock if pins.is_armv6m else Block
    blocks = {name: lay_out(items, far=far) for name, items in listings.items()}
    for address in (*pins.functions, *pins.entry_stubs):
        name: Hashable = ("function", address)
        block = lay_out(listings[name], 2, far) if address % 4 and blocks[name].needs_alignment else blocks[name]
        if block.size <= (room := pins.room(address)) or pins.space.claim(Range(address + room, address + block.size)):
            placed[name] = address, block
    tail, short = Space(spare), 0
    for name, block in sorted(blocks.items(), key=lambda entry: -entry[1].size):
        if name not in placed:
            alignment = 4 if block.needs_alignment else 2
            start = pins.space.best_fit(block.size, alignment)
            if start is None and (start := tail.first_fit(block.size, alignment)) is None:
                short += block.size + 2
            placed[name] = start or 0, block
    if short:
        raise lack_of_flash(short, spare)
    if not pins.is_armv6m:
        _fill_largest_hole(listings, placed, pins.space, spare, far, whole_only)
    return placed


def _fill_largest_hole(
    listings: Mapping[Hashable, list[Item]],
    placed: dict[Hashable, tuple[int, Block]],
    holes: Space,
    spare: Sequence[Range],
    far: bool,
    whole_only: Collection[int],
) -> None:
    name, (start, whole) = max(placed.items(), key=lambda entry: entry[1][0])
    hole = max(holes.free, key=lambda span: span.size, default=Range(0, 0))
    room = Range(align_up(hole.start, 4), hole.end)
    if (
        room.size < SMALLEST_PART
        or not isinstance(name, tuple)
        or name[1] in whole_only
        or not any(start in span for span in spare)
    ):
        return
    if (parts := split(listings[name], whole, room.size, far)) and not start % (4 if parts[0].needs_alignment else 2):
        placed[name], placed[PART, name[1]] = (start, parts[0]), (room.start, parts[1])


def _pin(layout: Layout, address: int, code: bytes, literal: int = 0) -> None:
    layout.writes[address] = code
    layout.pins.append(Range(address, address + len(code) - literal))


def _pin_function(layout: Layout, pins: Pins, address: int, name: Hashable) -> None:
    place = pins.islands.get(address, address)
    if place != address:
        layout.islands[place] = address
        _pin(layout, address, branch(place - address, 2))
    if pins.is_armv6m:
        _pin(layout, place, Armv6mBlock(through_register(name, IP), place % 4).encode(place, layout.symbols), literal=4)
    else:
        _pin(layout, place, branch(layout.symbols[name] - place, BRANCH_SIZE))


def _pin_vector(layout: Layout, pins: Pins, address: int, target: int) -> None:
    place = pins.vectors[address]
    if pins.is_armv6m:
        _pin(layout, place, encode("mov ip, lr").code + branch(target - place - 2, 4, "l") + TRAP)
    else:
        _pin(layout, place, branch(target - place, BRANCH_SIZE))
    if place != address:
        layout.islands[place] = address
        _pin(layout, address, branch(place - address, 2))


def _write_pins(program: Program, pins: Pins, symbols: Mapping[Hashable, int], reset: Hashable, layout: Layout) -> None:
    for address in pins.functions:
        if pins.label is not None:
            layout.writes[address - LABEL_SIZE] = word(pins.label)
            layout.call_labels.append(Range(address - LABEL_SIZE, address))
        if symbols["function", address] != address:
            _pin_function(layout, pins, address, ("function", address))
    for address in pins.entry_stubs:
        if symbols["function", address] != address:
            _pin_function(layout, pins, address, ("function", address))
    for number, address in program.vectors.items():
        if not program.image.number(slot := program.vector_table.start + 4 * number):
            layout.writes[slot] = word(address + 1)
        target = symbols[reset if number == RESET else ("handler", address)]
        if address not in pins.vectors and program.calls_vectors:
            reason = "the firmware calls handlers through the vector table, and this vector would have to change"
            raise RefusalError(address, reason, "leave out --no-reclaim")
        is_named = number != RESET and address + 1 in program.used_by_code
        if address not in pins.vectors and is_named and first_switch(program):
            reason = "a kernel may compare this handler with its vector, as FreeRTOS does, and that must change"
            raise RefusalError(address, reason, "leave out --no-reclaim")
        if address not in pins.vectors:
            layout.writes[slot] = word(target + 1 + 2 * (pins.is_armv6m and number != RESET))
        elif address not in layout.writes:
            _pin_vector(layout, pins, address, target)
        if number == RESET:
            layout.entry = (address if address in pins.vectors else target) + 1


def link(
    program: Program, pins: Pins, additions: Additions, spare: Sequence[Range], reclaimed: Sequence[Range]
) -> Layout:
    listings = _gather(program, additions, pins.is_armv6m)
    listed = (item for items in listings.values() for item in items)
    estimate = sum(4 for item in listed if not (isinstance(item, Label) and isinstance(item.name, Mark)))
    code = common((span for function in program.all_functions() for span in function.code), program.image.loaded)
    reach = [*code, *(Range(span.start, min(span.end, span.start + estimate)) for span in spare)]
    extent = Range(min(span.start for span in reach), max(span.end for span in reach))
    if extent.size > _CALL_REACH:
        reason = "the code and the spare flash span more than the 16 MB that a call can reach"
        raise RefusalError(extent.end, reason, "name nearer flash with --spare-flash")
    trusted = {function.address for function in program.functions.values() if function.trusted_as}
    placed = _place(listings, pins, spare, extent.size >= CONDITIONAL_REACH, whole_only=trusted)

    symbols = {name: address for name, (address, _) in placed.items()}
    symbols |= {function.symbol: function.address for function in program.functions.values() if function.stays}
    for address, block in placed.values():
        symbols.update(
            {label: address + offset for label, offset in block.labels.items() if not isinstance(label, Mark)}
        )
    symbols.update({alias: symbols[name] for alias, name in additions.aliases.items()})

    layout = Layout(TRAP, list(reclaimed), symbols, unwinder=Unwinder(FRAMES, _addend))
    for name, (address, block) in placed.items():
        try:
            layout.writes[address] = block.encode(address, symbols)
        except EncodingError as error:
            reason, remedy = f"a function cannot be laid out: {error}", LEAVE_IT_OUT
            raise RefusalError(name[1] if isinstance(name, tuple) else address, reason, remedy) from error
        data = [Range(start, end).shifted(address) for start, end in block.data_spans()]
        layout.placed[name] = Placed(Range(address, address + block.size), data, block.labels)
    _write_pins(program, pins, symbols, additions.reset or ("function", program.vectors[RESET]), layout)
    return layout
