"""Finds the code that a policy leaves unhardened. It keeps its bytes and its place."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace

from casehard.image.elf import STT_FUNC
from casehard.model.errors import InputError, RefusalError
from casehard.model.exempt import ExemptCode, names_function
from casehard.model.ranges import Range, common, merged, without
from casehard.model.settings import EXTERNAL, UNHARDENED
from casehard.model.spelling import hint
from casehard.rewriter.liveness import compute_liveness
from casehard.rewriter.program import Function, Node, Program, Role


def _extent(program: Program, entry: int) -> Range:
    """Returns the range of a function that could not be lifted to its end.

    That is its symbol's size, or else all up to the next function that is in use.
    """
    for symbol in program.image.symbols:
        if symbol.type == STT_FUNC and symbol.value & ~1 == entry and symbol.size:
            return Range(entry, entry + symbol.size)
    later = (f.address for f in program.all_functions() if f.address > entry and f.referenced and f.certain)
    return Range(entry, min([*later, *(span.end for span in program.image.loaded if entry in span)], default=entry + 2))


def _is_broken(program: Program, function: Function) -> bool:
    return any(node.address in program.loose_ends for node in function.nodes)


def _stand_in(program: Program, address: int) -> Function:
    """Returns an empty function for code that a pointer leads to, and that was not lifted at all."""
    state = next(iter(program.functions.values())).nodes[0].before
    node = Node(address, None, state, state, Role.STOP, reads=program.convention.passed)
    return Function(address, [node], [], [], address_taken=True)


def _chosen(program: Program, wanted: ExemptCode) -> Iterator[tuple[str, Range]]:
    """Yields each name for the report, with the range in which every function is left out."""
    by_entry = program.handlers | program.functions
    lifted = {node.address for function in program.all_functions() for node in function.nodes}
    entries = sorted({*by_entry, *program.loose_ends - lifted})
    names = {entry: program.name_of(entry) for entry in entries}
    for given in wanted.unhardened:
        if isinstance(given, Range):
            if not common([given], program.image.loaded):
                raise InputError(f"trusted.unhardened: the image loads nothing at {given}")
            host = by_entry.get(entries[max(0, bisect_right(entries, given.start) - 1)])
            if host and host.address < given.start and any(given.start in span for span in host.code):
                raise InputError(f"trusted.unhardened: {given} starts inside the function at {host.address:#010x}")
            yield str(given), given
            continue
        matches = {entry: name for entry, name in names.items() if names_function(given, name)}
        matches |= {entry: given for entry in entries if given == f"function_{entry:08x}"}
        if not matches:
            raise InputError(f"trusted.unhardened: {given!r} is no function of the image{hint(given, names.values())}")
        for entry, name in matches.items():
            is_whole = entry in by_entry and not _is_broken(program, by_entry[entry])
            yield name, Range(entry, entry + 2) if is_whole else _extent(program, entry)


def _examines_link(program: Program, handler: Function) -> bool:
    """Returns whether the handler looks at EXC_RETURN, or ends its exception in another context."""
    link = program.convention.link
    return any(
        node.role is Role.RESUME
        or (node.reads & link and node.role is Role.PLAIN and node.instruction and not node.instruction.access)
        for node in handler.nodes
    )


def _call_from_handler(program: Program, handler: Function) -> None:
    """Turns a handler that is left out into a function, which the dispatcher's handler calls."""
    if not program.code_bit or _examines_link(program, handler):
        reason = f"the handler {program.name_of(handler.address)} cannot be left out: it ends its exception itself"
        raise RefusalError(handler.address, reason, "leave out the functions that it calls instead")
    entry = handler.nodes[0]
    program.functions.setdefault(handler.address, replace(handler, is_handler=False))
    call = Node(entry.address, None, entry.before, entry.before, Role.TAIL_CALL, callee=handler.address)
    call.reads, handler.nodes, handler.code, handler.literals = program.convention.link, [call], [], []
    handler.preamble = []


def leave_out(program: Program, wanted: ExemptCode) -> None:
    """Makes the wanted functions stay as they are, and drops the obstacles that lie in them."""
    chosen = list(_chosen(program, wanted))
    lifted = {node.address for function in program.all_functions() for node in function.nodes}
    for name, span in chosen:
        for handler in (handler for handler in program.handlers.values() if handler.address in span and handler.code):
            _call_from_handler(program, handler)
        program.functions |= {at: _stand_in(program, at) for at in program.loose_ends - lifted if at in span}
        members = [function for function in program.functions.values() if function.address in span]
        for function in members:
            function.stays = True
        spans = [span, *(part for function in members for part in (*function.code, *function.literals))]
        starts_in_ram = any(not program.image.read(function.address, 2) for function in members)
        if starts_in_ram or without(spans[1:], program.image.loaded):
            reason = f"{name} cannot be left out: it runs from RAM, which is never executable"
            raise RefusalError(span.start, reason, "remove it from trusted.unhardened")
        program.left_out[name] = merged([*program.left_out.get(name, ()), *spans])
    kept = merged(span for spans in program.left_out.values() for span in spans)
    program.functions = dict(sorted(program.functions.items()))
    program.reclaimable = without(program.reclaimable, (Range(span.start & ~1, span.end + 1 & ~1) for span in kept))
    if any(_is_broken(program, function) for function in program.functions.values() if function.stays):
        _expect_any_call(program)
    compute_liveness(program)
    moved = {node.address for function in program.moved_functions() for node in function.nodes}
    program.obstacles = [
        refusal
        for refusal in program.obstacles
        if not (refusal.setting and refusal.setting.key in (UNHARDENED, EXTERNAL))
        or refusal.address in moved
        or not any(refusal.address in span for span in kept)
    ]


def _expect_any_call(program: Program) -> None:
    """Allows for code that was not lifted: it may call any function or millicode, or take its address."""
    for function in program.functions.values():
        function.address_taken |= bool(function.code)
        for node in (node for node in function.nodes if node.address in program.loose_ends):
            node.reads |= program.convention.passed
    fragments = (Range(start, start + size) for start, size in program.fragments.items())
    program.reclaimable = without(program.reclaimable, fragments)
    program.notes.append("code that is left out could not be followed to its end, so a pointer may call any function")
