"""How firmware uses each RISC-V routine, and which specification that has."""

from __future__ import annotations

from collections.abc import Sequence

from bench.explorer import calls, rv32
from bench.explorer.calls import EXTERNAL, LOOKED_UP, PINS, SETJMPS, WINDOWS, Call, Way, numbered
from bench.explorer.hart import FIRST_RECORD, FREE, RECORD_SIZE, Hart, Platform
from bench.explorer.image import FIRMWARE, SHADOW, STACK, VIOLATIONS, spans, table
from bench.explorer.search import Attacker, Firmware, Runs
from bench.explorer.state import State
from bench.explorer.values import WORD, Value, add, apply, below, both, equal, negated, unknown, within
from casehard.model.findings import Property
from casehard.runtime.riscv.records import Record

_GIVEN = rv32.unknown_registers("given", 0)
_SP, _DISTANCE, _LABEL = STACK.end - 24, SHADOW.start - STACK.start, 0xFA31
_STACKS = {"stack_top": STACK.end, "shadow_start": SHADOW.start}


def _call(hart: Hart, name: str, guards: Property, ways: Sequence[Way], sp: int = _SP, **given: Value) -> Call:
    listing = hart.target.listing(name)
    facts = hart.target.facts(name)
    changed = {facts.get(entry.removeprefix("$"), entry) for entry in (listing.clobbers if listing else ())}
    start = hart.thread(hart.image.symbols[name], sp, **given)
    kept = [register for register in rv32.GENERAL if register not in {"sp", *changed}]
    return Call(start, guards, ways, kept, is_harmless=hart.attacker.is_harmless, checks=[hart.check_firmware])


def dispatcher(platform: Platform, attacker: Attacker) -> Runs:
    hart = Hart(platform, attacker)
    states = [hart.thread(FIRMWARE, _SP)]
    if platform.is_confined:  # the boot stub has not got through
        states.append(hart.thread(FIRMWARE, _SP, mstatus=0))
    else:  # in user mode, where the first instruction of a violation traps too
        states += [hart.thread(pc, _SP, mode=0) for pc in (FIRMWARE, VIOLATIONS["violation"])]
    yield hart, Firmware(states)
    yield hart, Call(hart.thread(hart.image.symbols["exit"], _SP), Property.CONTEXT_INTEGRITY, [])  # with no trap


def call_check(platform: Platform, attacker: Attacker) -> Runs:
    check = {"base": PINS[0], "size": PINS[1] - PINS[0], "label": _LABEL, "count": len(LOOKED_UP), "enforced": 1}
    check |= {"external": len(EXTERNAL), **numbered(EXTERNAL, "external_start_", "external_end_")}
    rows = table(*(address for row in LOOKED_UP.items() for address in row))
    hart = Hart(platform, attacker, {"check": check}, {"lookup_table": rows})
    ways = calls.call_ways(apply("and", _GIVEN["t1"], WORD - 1), 1, _LABEL, 2)
    yield hart, _call(hart, "check", Property.FORWARD_CFI, ways)


def store_check(platform: Platform, attacker: Attacker) -> Runs:
    name, first, last = "check_store_a0_a1_t0_t2", _GIVEN["a0"], _GIVEN["a1"]
    hart = Hart(platform, attacker, {name: {"windows": len(WINDOWS), **numbered(WINDOWS, "start", "end")}})
    is_open = both(negated(below(last, first)), within(first, add(apply("sub", last, first), 1), WINDOWS))
    yield hart, _call(hart, name, Property.STORE_CONFINEMENT, [Way(is_open, FIRMWARE)], t0=FIRMWARE)


def argument_check(platform: Platform, attacker: Attacker) -> Runs:
    windows = {"pointer": 1, "count": len(WINDOWS), **numbered(WINDOWS, "start_", "end_")}
    for size, size_from in ((12, 0), (0, 3)):
        hart = Hart(platform, attacker, {"argument_0": {**windows, "size": size, "size_from": size_from}})
        way = Way(within(_GIVEN["a1"], size or _GIVEN["a2"], WINDOWS), FIRMWARE)
        yield hart, _call(hart, "argument_0", Property.STORE_CONFINEMENT, [way], t0=FIRMWARE)


def _in_a_handler(call: Call, stays: Value) -> None:
    """Gives the call one record, which it must drop unless the condition is true."""

    def check(state: State) -> None:
        free = add(FIRST_RECORD, apply("mul", stays, RECORD_SIZE))
        state.require(equal(state.memory[FREE], free), Property.CONTEXT_INTEGRITY, "it keeps the wrong records")

    call.start.memory = {**call.start.memory, FREE: FIRST_RECORD + RECORD_SIZE, FIRST_RECORD + 4 * Record.SP: _TRAP_SP}
    call.checks.append(check)


_TRAP_SP = unknown(("given", 0, "the sp of a trap"))


def longjmp(platform: Platform, attacker: Attacker) -> Runs:
    rows, new_sp = table(*(word for row in SETJMPS for word in row), 0), _GIVEN["t1"]
    hart = Hart(platform, attacker, {"resume": _STACKS}, {"resume_table": rows}, spans([SHADOW]))
    for sp in (_SP, STACK.start - 8):
        ways = calls.longjmp_ways(_GIVEN["ra"], new_sp, sp, (STACK.start, STACK.end), _DISTANCE)
        call = _call(hart, "resume", Property.RETURN_INTEGRITY, ways, sp)
        call.wipes = calls.left_behind(new_sp, sp, STACK.end, _DISTANCE)
        _in_a_handler(call, stays=below(new_sp, _TRAP_SP))
        yield hart, call


def stack_reset(platform: Platform, attacker: Attacker) -> Runs:
    end, new_sp = SHADOW.start + 12, apply("and", _GIVEN["t1"], WORD - 3)
    hart = Hart(platform, attacker, {"restart": {**_STACKS, "shadow_end": end}}, {}, [(SHADOW.start, end)])
    way = Way(within(new_sp, 0, spans([STACK])), FIRMWARE, new_sp)
    call = _call(hart, "restart", Property.RETURN_INTEGRITY, [way], t2=FIRMWARE)
    call.wipes = dict.fromkeys(range(SHADOW.start, end, 4), 1)
    _in_a_handler(call, stays=0)
    yield hart, call
