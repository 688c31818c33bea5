"""The specifications of the routines that firmware calls. Each lists the ways in which its routine may go on.

Under attack, a routine must end in one of those ways or in a violation. Among harmless handlers, it must also take a
way whenever one is open, and keep each register that its header does not list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bench.explorer.image import FAULTS, VIOLATIONS
from bench.explorer.search import Run
from bench.explorer.state import HARMLESS, Spans, State
from bench.explorer.values import Value, add, apply, below, both, either, equal, fixed_bytes, matches, negated, within
from casehard.model.findings import Property

# The parameters with which the routines are assembled. The window of pins holds bytes of any value.
PINS = (0x1108, 0x1108 + 0x2000)
LOOKED_UP = {0x200 + 0x40 * number: 0x6000 + 0x10 * number for number in range(5)}
EXTERNAL = [(0x1FFF_0000, 0x1FFF_4000), (0x1FFF_8000, 0x1FFF_9000)]
WINDOWS = [(0x2000_0000, 0x2000_3000), (0x4000_0000, 0x6000_0000)]
SETJMPS = [(0x3000, 4, 0x1_5A5A), (0x3100, 8, 0x2_5A5A)]  # the site, where its cookie lies, and the cookie


def numbered(spans: Spans, start: str, end: str) -> dict[str, int]:
    """Returns the spans as the parameters of a routine."""
    return {
        f"{name}{at}": bound for at, span in enumerate(spans) for name, bound in zip((start, end), span, strict=True)
    }


@dataclass(frozen=True)
class Way:
    condition: Value  # on the registers that the routine is given, and on memory that the attacker cannot write
    pc: Value
    sp: Value | None = None  # if that changes


@dataclass
class Call(Run):
    start: State
    guards: Property
    ways: Sequence[Way]
    kept: Iterable[str] = ()  # only where the handlers are harmless
    wipes: Mapping[int, Value] = field(default_factory=dict)  # for each word, when it must be cleared
    is_harmless: bool = False
    checks: list[Callable[[State], None]] = field(default_factory=list)  # of what else must be true at the end

    def starts(self) -> list[State]:
        return [self.start]

    def outside(self, state: State) -> list[State]:
        if state.pc in (*VIOLATIONS.values(), FAULTS):
            if self.is_harmless:
                state.require(negated(either(*(way.condition for way in self.ways))), HARMLESS, "it is stopped")
            return []
        state.require(either(*(self._is_taken(way, state) for way in self.ways)), self.guards, "it lets too much pass")
        for address, must in self.wipes.items():
            is_wiped = int(state.memory.get(address) == 0)
            state.require(equal(must, is_wiped), self.guards, "it clears the wrong words of the shadow")
        for name in self.kept if self.is_harmless else ():
            state.require(equal(state.registers[name], self.start.registers[name]), HARMLESS, f"it changes {name}")
        for check in self.checks:
            check(state)
        return []

    def _is_taken(self, way: Way, state: State) -> Value:
        sp = self.start.registers["sp"] if way.sp is None else way.sp
        return both(way.condition, equal(state.pc, way.pc), equal(state.registers["sp"], sp))


def call_ways(entry: Value, is_callable: Value, label: int, label_size: int) -> list[Way]:
    """A call goes to a labelled pin, to the new place of a listed function, or to external code."""
    has_label = equal(fixed_bytes(add(entry, -label_size), label_size), label)
    ways = [
        Way(both(is_callable, either(both(within(entry, 1, [PINS]), has_label), within(entry, 1, EXTERNAL))), entry)
    ]
    return ways + [Way(both(is_callable, equal(entry, old)), new) for old, new in LOOKED_UP.items()]


def longjmp_ways(site: Value, new_sp: Value, sp: int, stack: tuple[int, int], distance: int) -> list[Way]:
    """A longjmp goes up the stack, to a call of setjmp whose frame still has its cookie."""
    ways = []
    for row_site, offset, cookie in SETJMPS:
        slot = apply("xor", fixed_bytes(add(new_sp, offset + distance), 4), cookie)
        is_live = both(within(new_sp, offset + 4, [(sp, stack[1])]), matches(slot, cookie | 0xFFFF, 0))
        condition = both(int(sp >= stack[0]), equal(site, row_site), matches(new_sp, 3, 0), is_live)
        ways.append(Way(condition, row_site, new_sp))
    return ways


def left_behind(new_sp: Value, sp: int, top: int, distance: int) -> dict[int, Value]:
    """Returns when a longjmp must clear each shadow slot: those from sp up to the new sp."""
    return {address + distance: below(address, new_sp) for address in range(max(sp, top - 64), top, 4)}
