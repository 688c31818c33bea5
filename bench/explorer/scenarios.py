"""All that is explored: which routines, on which board, against which attacker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bench.explorer import riscv_calls, thumb_calls
from bench.explorer.cortex_m import Board, CortexM
from bench.explorer.fault_filter import fault_filter
from bench.explorer.hart import Platform
from bench.explorer.image import STACK, Line, Version
from bench.explorer.search import Attacker, Runs, Search
from bench.explorer.state import BrokenError
from bench.explorer.switching import task_switch
from casehard.runtime.thumb.records import Header, Record


@dataclass
class Result:
    states: int
    findings: list[BrokenError]


@dataclass(frozen=True)
class Scenario:
    name: str
    runs: Callable[[Any, Attacker], Runs]
    board: Any
    attacker: Attacker
    is_long: bool = False  # deletions are not tried in it

    def tests(self) -> list[Line]:
        """Returns the comparisons and branches of the routines in its images."""
        return list(
            dict.fromkeys(line for core, _ in self.runs(self.board, self.attacker) for line in core.image.tests)
        )

    def explore(self, version: Version | None = None, **options: Any) -> Result:
        """The options are those of `Search`."""
        result = Result(0, [])
        for core, run in self.runs(self.board, replace(self.attacker, version=version or Version())):
            search = Search(core, **options)
            search.explore(run)
            result.states += search.states
            result.findings += search.findings.values()
        return result


def dispatcher(board: Board, attacker: Attacker) -> Runs:
    """The firmware is interrupted with sp aligned and not, and, by an attacker, also at the end of its stack."""
    core, pointers = CortexM(board, attacker), [STACK.end - 0x44]
    if len(attacker.levels) == 1:
        pointers += [STACK.end - 0x40] if attacker.is_harmless else [STACK.end - 0x40, STACK.start + 0x10]
    yield core, core.firmware(*pointers)


BOARDS = {
    "m0": Board("armv6m", "checks"),
    "m0+ with its own MPU": Board("armv6m", "checks", owns_mpu=True),
    "m23": Board("armv6m", "checks", has_trustzone=True),
    "m3": Board("armv7m", "mpu"),
    "m4f": Board("armv7m", "mpu", has_fpu=True),
    "m4f with its own MPU": Board("armv7m", "checks", has_fpu=True, owns_mpu=True),
    "m33": Board("armv8m", "mpu", has_trustzone=True),
    "m33f": Board("armv8m", "mpu", has_fpu=True, has_trustzone=True),
    "m33f under checks": Board("armv8m", "checks", has_fpu=True, has_trustzone=True, owns_mpu=True),
    "m33 Non-secure": Board("armv8m", "mpu", has_trustzone=True, is_non_secure=True),
}
_ALL, _INTERRUPTS = "all", "interrupts"


def _dispatchers() -> Iterator[Scenario]:
    def on(board: str, what: str, attacker: Attacker, is_long: bool = False, **changes: Any) -> Scenario:
        return Scenario(
            f"dispatcher, {board}, {what}", dispatcher, replace(BOARDS[board], **changes), attacker, is_long
        )

    for name, board in BOARDS.items():
        yield on(name, "depth 1", Attacker((_ALL,)))
        if not (board.owns_mpu and board.arch == "armv6m"):  # where no HardFault may return
            yield on(name, "harmless, depth 1", Attacker((_ALL,), is_harmless=True))
    for name in ("m0", "m3"):
        for words in (8, 24):  # too few for a second record, and for its second copy
            room = Header.SIZE + Record.SIZE + 4 * words
            yield on(name, f"{room} bytes of records", Attacker((_INTERRUPTS,) * 2), room=room)
        yield on(name, "interrupts, depth 2", Attacker((_INTERRUPTS,) * 2))
        yield on(name, "harmless, depth 2", Attacker((_INTERRUPTS,) * 2, is_harmless=True))
        yield on(name, "a forged frame", Attacker((_INTERRUPTS,) * 2, forged_frames=1), is_long=True)
    yield on("m4f", "harmless, depth 2", Attacker((_INTERRUPTS,) * 2, is_harmless=True))
    for name in ("m0", "m4f"):
        yield on(name, "harmless, depth 3", Attacker((_INTERRUPTS,) * 3, is_harmless=True), is_long=True)
        yield on(name, "depth 3", Attacker((_INTERRUPTS,) * 3), is_long=True)
    for name in BOARDS:
        yield on(name, "depth 2", Attacker((_ALL, _ALL)), is_long=True)


def _calls() -> Iterator[Scenario]:
    listed = [
        ("label check and lookup", thumb_calls.call_check, ("m0", "m3")),
        ("store check", thumb_calls.store_check, ("m0", "m4f with its own MPU")),
        ("argument check", thumb_calls.argument_check, ("m0", "m3")),
        ("longjmp", thumb_calls.longjmp, ("m0", "m3")),
        ("stack reset", thumb_calls.stack_reset, ("m3",)),
    ]
    for what, runs, boards in listed:
        for name in boards:
            yield Scenario(f"{what}, {name}, harmless", runs, BOARDS[name], Attacker((_INTERRUPTS,), is_harmless=True))
            yield Scenario(f"{what}, {name}, depth 1", runs, BOARDS[name], Attacker((_ALL,)))
    for name in ("m3", "m33"):
        yield Scenario(
            f"fault filter, {name}, harmless", fault_filter, BOARDS[name], Attacker((_ALL,), is_harmless=True), True
        )
        yield Scenario(
            f"fault filter, {name}, depth 2", fault_filter, BOARDS[name], Attacker((_ALL, _INTERRUPTS)), True
        )


def _switches() -> Iterator[Scenario]:
    for name in ("m0", "m3"):
        for what, attacker in (
            ("harmless, depth 1", Attacker((_ALL,), is_harmless=True)),
            ("depth 1", Attacker((_ALL,))),
            ("harmless, depth 2", Attacker((_ALL, _INTERRUPTS), is_harmless=True)),
            ("depth 2", Attacker((_ALL, _INTERRUPTS), forged_frames=1)),
        ):
            yield Scenario(f"task switch, {name}, {what}", task_switch, BOARDS[name], attacker, is_long=True)


def _risc_v() -> Iterator[Scenario]:
    harmless = Attacker((_ALL,), is_harmless=True)
    for name, platform in (("rv32 under pmp", Platform(True, 0x2000_0800)), ("rv32 under checks", Platform(False))):
        dispatched = partial(Scenario, runs=riscv_calls.dispatcher, board=platform)
        yield dispatched(f"dispatcher, {name}, depth 1", attacker=Attacker((_ALL,)))
        yield dispatched(f"dispatcher, {name}, harmless", attacker=harmless)
        yield dispatched(
            f"dispatcher, {name}, 2 records", attacker=Attacker((_ALL,) * 3), board=replace(platform, records=2)
        )
        yield dispatched(f"dispatcher, {name}, depth 3", attacker=Attacker((_ALL,) * 3), is_long=True)
        for what, runs in (
            ("label check and lookup", riscv_calls.call_check),
            ("store check", riscv_calls.store_check),
            ("argument check", riscv_calls.argument_check),
            ("longjmp", riscv_calls.longjmp),
            ("stack reset", riscv_calls.stack_reset),
        ):
            yield Scenario(f"{what}, {name}, harmless", runs, platform, replace(harmless, levels=()))
            yield Scenario(f"{what}, {name}, depth 1", runs, platform, Attacker((_ALL,)), is_long=True)


SCENARIOS = {scenario.name: scenario for scenario in (*_dispatchers(), *_calls(), *_switches(), *_risc_v())}
