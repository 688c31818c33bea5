"""Decides which old bytes may be overwritten. In doubt, none are."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from casehard.model.ranges import Range, common, merged, without
from casehard.rewriter.lifting.walk import Knowledge
from casehard.rewriter.program import POINTER_CALLS, Function, Role
from casehard.rewriter.values import Kind, number_of

_WIDEST_ALIGNMENT = 64


def _is_padding(known: Knowledge, gap: Range, mentioned: set[int]) -> bool:
    if gap.size > _WIDEST_ALIGNMENT or gap.start % 2 or gap.size % 2:
        return False
    halves = [known.image.number(address, 2) for address in range(gap.start, gap.end, 2)]
    if not all(half in known.dialect.padding for half in halves):
        return False
    if all(half in known.dialect.nops for half in halves):
        return True
    aligns = gap.size < gap.end & -gap.end
    return aligns and not any(address in mentioned for address in range(gap.start, gap.end))


def _dead_ends(known: Knowledge, functions: Sequence[Function]) -> set[int]:
    """Returns the addresses behind calls that never return, on RISC-V. Thumb compilers put literals there."""
    calls = (node for function in functions for node in function.with_role(Role.CALL) if node.next is None)
    return set() if known.dialect.code_bit else {n.address + n.instruction.size for n in calls if n.instruction}


def _is_dead_code(known: Knowledge, gap: Range, mentioned: set[int]) -> bool:
    """Returns whether the whole gap decodes, and nothing points into it."""
    address = gap.start
    while address < gap.end and (found := known.dialect.decode_at(known.image, address)):
        if not mentioned.isdisjoint(range(address, address + found.size)):
            return False
        address += found.size
    return address == gap.end


def _joined(known: Knowledge, functions: Sequence[Function], mentioned: set[int]) -> list[Range]:
    """Returns the functions' bytes, with the padding and dead code in between."""
    spans, dead_ends = merged(_bytes_of(functions)), _dead_ends(known, functions)
    gaps = [Range(first.end, second.start) for first, second in pairwise(spans)]
    dead = (gap for gap in gaps if gap.start in dead_ends and _is_dead_code(known, gap, mentioned))
    return merged([*spans, *dead, *(gap for gap in gaps if _is_padding(known, gap, mentioned))])


def _bytes_of(functions: Sequence[Function]) -> list[Range]:
    return [span for function in functions for span in (*function.code, *function.literals)]


def _callbacks(function: Function, called_arguments: Mapping[int, set[int]], code_bit: int) -> Iterator[int]:
    """Yields the pointers that it passes to a function which calls them."""
    for node in function.nodes:
        for register in called_arguments.get(node.callee, ()) if node.callee is not None else ():
            if (pointer := node.before.constant(register)) is not None:
                yield pointer - code_bit


def _called_arguments(function: Function) -> set[int]:
    """Returns the argument registers that the function calls through."""
    calls = (node for node in function.with_role(*POINTER_CALLS) if node.register >= 0)
    held = (number_of(node.before.registers[node.register], Kind.ENTRY) for node in calls)
    return {register for register in held if register is not None}


def _spread_by_calls(functions: Sequence[Function], framed: set[int], code_bit: int) -> None:
    """Makes a guess certain if certain code calls it, or if it has a frame and calls certain code.

    Data does not call known code by chance.
    """
    by_address = {function.address: function for function in functions if not function.is_handler}
    callees = {
        function: {by_address[node.callee] for node in function.nodes if node.callee is not None}
        for function in functions
    }
    arguments = {address: _called_arguments(function) for address, function in by_address.items()}
    passed = {f: [by_address[at] for at in _callbacks(f, arguments, code_bit) if at in by_address] for f in functions}
    changed = True
    while changed:
        changed = False
        for function, called in callees.items():
            if function.certain or (function.address in framed and any(callee.certain for callee in called)):
                for other in (function, *called, *passed[function]):
                    changed |= not other.certain
                    other.certain = True


def decide_certain(
    known: Knowledge, functions: Sequence[Function], framed: set[int], mentioned: set[int], pointers: set[int]
) -> None:
    """Decides which guessed functions are `certain` to be code.

    An image may carry another one as data, so looking like code is not enough. Beside what calls show, a guess counts
    when it and its like fill the room between two certain functions, or when it has a frame and follows one directly.
    `pointers` are taken for addresses of data.
    """
    _spread_by_calls(functions, framed, known.dialect.code_bit)
    runs = _joined(known, functions, mentioned)
    read = pointers | {span.start for span in _read_as_data(known, functions)}
    between: list[Function] | None = None
    run = None
    for function in sorted((function for function in functions if function.code), key=lambda f: f.address):
        if run is None or function.address not in run:
            run, between = runs[bisect_right(runs, function.address, key=lambda run: run.start) - 1], None
        is_read = any(address in read for span in function.code for address in range(span.start, span.end, 2))
        is_named = any(other.address in mentioned for other in (*(between or ()), function))
        follows = between is not None and function.address in framed and not is_named
        if function.certain or (follows and not is_read):
            for sure in (*(between or ()), function):
                sure.certain = True
            between = []
        elif is_read:
            between = None
        elif between is not None:
            between.append(function)
    _spread_by_calls(functions, framed, known.dialect.code_bit)


def _read_as_data(known: Knowledge, functions: Sequence[Function]) -> Iterator[Range]:
    """Yields the bytes that loads and stores reach at a known address."""
    for function in functions:
        for node in function.nodes:
            access = node.instruction.access if node.instruction and node.literal is None else None
            where = known.dialect.frames.address_of(access, node.before) if access else None
            start = number_of(where, Kind.CONSTANT)
            if start is None and not known.dialect.code_bit:  # nothing else tells a pointer to data from one to code
                start = number_of(where, Kind.NEAR)
                if access and access.store and start == known.image.entry:  # a relocation: the base plus an offset
                    continue
            if access and start is not None:
                yield Range(start & ~1, start + access.size + 1 & ~1)


def _escaping_pools(functions: Sequence[Function], mentioned: set[int]) -> Iterator[Range]:
    """Yields the literal pools that a pointer may lead into.

    Nothing tells how far the object at a pointer extends, so all data between two pieces of code stays.
    """
    code = merged(span for function in functions for span in function.code)
    pointers = sorted(mentioned)
    for pool in merged(span for function in functions for span in function.literals):
        position = bisect_right(code, pool.start, key=lambda span: span.start)
        start = code[position - 1].end if position else pool.start
        end = code[position].start if position < len(code) else pool.end
        if bisect_left(pointers, start) < bisect_left(pointers, end):
            yield pool


def reclaimable(known: Knowledge, functions: Sequence[Function], mentioned: set[int]) -> list[Range]:
    """Returns the bytes of the certain functions, less all that something else may need."""
    sure = [function for function in functions if function.certain]
    doubted = without(_bytes_of([function for function in functions if not function.certain]), _bytes_of(sure))
    beside_code = (Range(address, address + 2) for address in known.data_in_code)
    kept = [*_read_as_data(known, functions), *beside_code, *doubted, *_escaping_pools(functions, mentioned)]
    free = without(_joined(known, sure, mentioned), kept)
    in_sections = merged(
        Range(section.load_address, section.load_address + section.size)
        for section in known.image.sections
        if section.load_address == section.address
    )
    return merged(Range(span.start + 1 & ~1, span.end & ~1) for span in common(free, in_sections))
