"""How firmware calls each Cortex-M routine, and which specification that has."""

from __future__ import annotations

from collections.abc import Sequence

from bench.explorer import calls, thumb
from bench.explorer.calls import EXTERNAL, LOOKED_UP, PINS, SETJMPS, WINDOWS, Call, Way, numbered
from bench.explorer.cortex_m import Board, CortexM
from bench.explorer.image import FIRMWARE, SHADOW, STACK, spans, table
from bench.explorer.search import Attacker, Runs
from bench.explorer.values import WORD, Value, add, bits, within
from casehard.isa.thumb import system
from casehard.model.findings import Property
from casehard.runtime.thumb import label_word

_GIVEN = thumb.unknown_registers("given", 0)
_SP, _DISTANCE = STACK.end - 24, SHADOW.start - STACK.start


def _call(core: CortexM, name: str, guards: Property, ways: Sequence[Way], sp: int = _SP, **given: Value) -> Call:
    listing = core.target.listing(name)
    changed = {"ip", *(listing.clobbers if listing else ())}
    kept = [register for register in thumb.GENERAL if register not in changed]
    start = core.thread(core.image.symbols[name], sp, 0, **given)
    return Call(start, guards, ways, kept, is_harmless=core.attacker.is_harmless)


def call_check(board: Board, attacker: Attacker) -> Runs:
    """The label check, which goes on to the lookup. One label is an immediate, and the other is not."""
    lookup = {"count": len(LOOKED_UP), "enforced": 1, "external": len(EXTERNAL)}
    lookup |= numbered(EXTERNAL, "external_start_", "external_end_")
    rows = table(*(address + 1 for row in LOOKED_UP.items() for address in row))
    for register, number in (("ip", 7),) if board.arch == "armv6m" else (("ip", 7), ("r3", 0)):
        name, label, target = f"check_{register}", label_word(number), _GIVEN[register]
        check = {"base": PINS[0], "size": PINS[1] - PINS[0], "label": label}
        core = CortexM(board, attacker, {name: check, "lookup": lookup}, {"lookup_table": rows})
        yield core, _call(core, name, Property.FORWARD_CFI, calls.call_ways(add(target, -1), bits(target, 0), label, 4))


def store_check(board: Board, attacker: Attacker) -> Runs:
    core = CortexM(board, attacker, {"writable": {"count": len(WINDOWS), **numbered(WINDOWS, "start_", "end_")}})
    is_open = within(_GIVEN["r4"], _GIVEN["r5"], [*WINDOWS, *spans(system.CHECKED_REGISTERS)])
    yield core, _call(core, "writable", Property.STORE_CONFINEMENT, [Way(is_open, FIRMWARE)], lr=FIRMWARE + 1)


def argument_check(board: Board, attacker: Attacker) -> Runs:
    windows = {"pointer": 1, "count": len(WINDOWS), **numbered(WINDOWS, "start_", "end_")}
    for size, size_from in ((12, 0), (0, 3)):
        core = CortexM(board, attacker, {"argument_0": {**windows, "size": size, "size_from": size_from}})
        way = Way(within(_GIVEN["r1"], size or _GIVEN["r2"], WINDOWS), FIRMWARE)
        yield core, _call(core, "argument_0", Property.STORE_CONFINEMENT, [way], lr=FIRMWARE + 1)


def longjmp(board: Board, attacker: Attacker) -> Runs:
    rows = table(*(word for site, offset, cookie in SETJMPS for word in (site + 1, offset, cookie)), 0)
    routine = {"resume": {"shadow_distance": _DISTANCE & WORD}}
    core = CortexM(board, attacker, routine, {"resume_table": rows}, may_store=spans([SHADOW]))
    for sp in (_SP,) if attacker.is_harmless else (_SP, STACK.start - 8):
        ways = calls.longjmp_ways(add(_GIVEN["lr"], -1), _GIVEN["ip"], sp, (STACK.start, STACK.end), _DISTANCE)
        call = _call(core, "resume", Property.RETURN_INTEGRITY, ways, sp)
        call.wipes = calls.left_behind(_GIVEN["ip"], sp, STACK.end, _DISTANCE)
        yield core, call


def stack_reset(board: Board, attacker: Attacker) -> Runs:
    shadow = range(SHADOW.start, SHADOW.start + 24, 4)  # a short one, as each word is a round of the loop
    routine = {"stack_start": STACK.start, "stack_top": STACK.end, "shadow_start": shadow.start}
    core = CortexM(
        board, attacker, {"restart": {**routine, "shadow_end": shadow.stop}}, {}, [(shadow.start, shadow.stop)]
    )
    way = Way(within(_GIVEN["ip"], 0, spans([STACK])), FIRMWARE, _GIVEN["ip"])
    call = _call(core, "restart", Property.RETURN_INTEGRITY, [way], lr=FIRMWARE + 1)
    call.wipes = dict.fromkeys(shadow, 1)
    yield core, call
