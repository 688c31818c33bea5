"""The sections that help to debug a hardened image: the address map, and call frame information."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from casehard.image import debug_frame
from casehard.image.elf import SHT_PROGBITS
from casehard.image.image import Section
from casehard.model import address_map
from casehard.model.address_map import AddressMap, Area, Place
from casehard.model.ranges import merged
from casehard.rewriter.output import Layout, Placed
from casehard.rewriter.program import Node, Program
from casehard.rewriter.unwinding import Leads, Serves, Unwinder


def _is_moved(placed: Placed) -> bool:
    return any(isinstance(label, Node) for label in placed.labels)


def _targets(placed: Placed) -> set[Hashable]:
    return {label.target for label in placed.labels if isinstance(label, Leads)}


def _owner(name: Hashable) -> int | None:
    return name[1] if isinstance(name, tuple) else None


def _areas(layout: Layout) -> Iterator[Area]:
    """Yields what each range of the new code is: moved code, a literal, a routine, a pin, a label or filler."""
    for name, placed in layout.placed.items():
        is_moved = _is_moved(placed)
        code, data = (Place.CODE, Place.LITERAL) if is_moved else (Place.ROUTINE, Place.ROUTINE_DATA)
        owner = _owner(name) if is_moved else str(name)
        yield from (Area(span.start, span.size, data, owner) for span in merged(placed.data))
        yield Area(placed.span.start, placed.span.size, code, owner)
    for pin in layout.pins:
        yield Area(pin.start, len(layout.writes[pin.start]), Place.PIN, layout.islands.get(pin.start, pin.start))
    yield from (Area(span.start, span.size, Place.LABEL, span.end) for span in layout.call_labels)
    yield from (Area(span.start, span.size, Place.FILLER, None) for span in merged([*layout.reclaimed, *layout.gaps]))


def _address_map(program: Program, layout: Layout, moved: list[Placed]) -> AddressMap:
    new: list[int] = []
    old: list[int] = []
    for placed in moved:
        start, end = placed.span.start, placed.span.end
        first = len(new)  # a preamble counts as part of the first instruction
        for label, offset in placed.labels.items():
            node = label if isinstance(label, Node) else label.node if isinstance(label, Serves) else None
            if node is not None and (address := start + offset if len(new) > first else start) < end:
                new.append(address)
                old.append(node.address | node.edited)
    code = merged(span for function in program.all_functions() for span in function.code)
    return AddressMap(list(_areas(layout)), new, old, code, program.image.digest(code))


def _frame_table(layout: Layout, unwinder: Unwinder) -> bytes:
    """Returns the contents of `.debug_frame`."""
    frames = unwinder.frames
    table = debug_frame.FrameTable(frames.sp, frames.link, frames.width)
    arrivals: dict[Hashable, debug_frame.Frame] = {}
    routines = {name: placed for name, placed in layout.placed.items() if not _is_moved(placed)}
    leads = {name: _targets(placed) for name, placed in routines.items()}
    entered = set[Hashable]().union(*leads.values())  # these start with the frame of a routine that leads to them
    for name in sorted(layout.placed, key=entered.__contains__):
        if name not in routines or leads[name]:
            placed = layout.placed[name]
            table.describe(placed.span, unwinder.rows(placed.labels, arrivals, name).items())
    for pin in layout.pins:
        table.describe(pin, ())
    return bytes(table.data)


def debugging_sections(program: Program, layout: Layout) -> list[Section]:
    """Returns the address map and the call frame information.

    A masked layout has no unwinder, and gets neither: they would give away what masking hides.
    """
    if layout.unwinder is None:
        return []
    moved = sorted(filter(_is_moved, layout.placed.values()), key=lambda placed: placed.span.start)
    contents = {
        address_map.SECTION: _address_map(program, layout, moved).to_bytes(),
        debug_frame.SECTION: _frame_table(layout, layout.unwinder),
    }
    return [Section(name, SHT_PROGBITS, 0, size=len(data), data=data) for name, data in contents.items()]
