"""Boots a hardened image, and holds each thing that it does against what the original did."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import unicorn

from casehard.emulation.boot_test.board import with_room_for
from casehard.emulation.boot_test.counting_loops import Alarm
from casehard.emulation.boot_test.machine import Machine
from casehard.emulation.boot_test.original import (
    LONG_SLICE,
    SLICE,
    OriginalBoot,
    Run,
    is_time_to_look,
    machine_for,
    pass_time,
)
from casehard.emulation.boot_test.riscv import RiscV
from casehard.emulation.boot_test.trace import WAKES, Ending, Event, Kind, Outcome, Trace
from casehard.image.image import Image
from casehard.model import address_map
from casehard.model.address_map import AddressMap, Place
from casehard.model.boot import BootDifference, BootSummary
from casehard.model.manifest import Manifest
from casehard.model.options import PMP
from casehard.model.ranges import Range, without
from casehard.runtime.contract import THUMB_CAUSES
from casehard.runtime.listing import Role, with_role

# The hardened image hangs if it needs more instructions than this many for each of the original's, and the slack.
_MOST_SLOWDOWN, _SLACK = 50, 1_000_000
_MOST_EFFORT, _EFFORT_SLACK = 1.5, 600_000  # the same for its time, with one slack for all seeds
_LONGEST_IDLE_LOOP = 5000
_EARLY_STOP = 20  # instructions that a slice is taken to have run, if something stopped it
_RERUNS = 3
_DEAD_STACK = 256


class _Follower:
    """Ends the machine's run at the first event that is not the original's."""

    def __init__(self, machine: Machine, original: Trace, stack: Range | None = None) -> None:
        self._machine, self._original, self._stack = machine, original, stack
        self.matched, self._alarm = 0, Alarm(machine)
        machine.on_event = self._compare
        self._prepare_next()

    def _prepare_next(self) -> None:
        """Sets the alarm, if the original was next woken from a counting loop."""
        for kind, address, value, _ in self._original.events[self.matched : self.matched + 1]:
            if kind is Kind.WAKE_FROM_COUNTING and isinstance(value, int):
                self._alarm.set(address, value)

    def _is_same(self, old: Event, new: Event) -> bool:
        if old == new:
            return True
        # What is read follows from what was written, and a pointer into the stack may have moved with it.
        is_moved = self._stack and all(isinstance(e.value, int) and e.value in self._stack for e in (old, new))
        return old._replace(value=0) == new._replace(value=0) and bool(old.kind is Kind.READ or is_moved)

    def _compare(self, event: Event) -> None:
        expected = self._original.events
        if self.matched == len(expected):
            is_over = self._original.ending.outcome in (Outcome.FINISHED, Outcome.WAITING)
            self._machine.end(Outcome.DEPARTED if is_over else Outcome.RUNNING, str(event))
        elif self._is_same(expected[self.matched], event):
            self.matched += 1
            self._prepare_next()
        else:
            self._machine.end(Outcome.DEPARTED, str(event))

    def _instructions_allowed(self) -> int:
        """How many instructions may run before the next event is overdue.

        Behind the last event, the image runs on for as long as the original did.
        """
        original = self._original
        last = original.times[self.matched - 1] if self.matched else 0
        if self.matched < len(original.events):
            return _MOST_SLOWDOWN * (original.times[self.matched] - last + LONG_SLICE) + _SLACK
        if original.ending.outcome is Outcome.WAITING:
            return _MOST_SLOWDOWN * (original.instructions - last)
        return original.instructions - last if original.ending.outcome is Outcome.RUNNING else 0

    def run(self, slice_size: int = SLICE, slack: float = _EFFORT_SLACK) -> Ending:
        """Runs the machine until it departs from the original's events, hangs, or has run for as long."""
        machine, expected, ran, quiet = self._machine, self._original.events, 0, 0
        while not machine.has_ended:
            before, count = self.matched, slice_size if quiet < 16 else LONG_SLICE
            ran += count if machine.execute(count) else _EARLY_STOP
            ran, quiet = (ran, quiet + 1) if self.matched == before else (0, 0)
            is_behind = self.matched < len(expected)
            should_idle = is_behind and expected[self.matched].kind is Kind.WAKE_FROM_LOOP
            if is_time_to_look(quiet) and pass_time(machine, _LONGEST_IDLE_LOOP if should_idle else 0):
                quiet = 0
                ran = ran if self.matched == before else 0
            if ran >= self._instructions_allowed():
                machine.end(Outcome.HUNG if is_behind else Outcome.RUNNING, "hangs")
            elif machine.trace.effort > _MOST_EFFORT * self._original.effort + slack:
                is_idle = is_behind and machine.is_idle(_LONGEST_IDLE_LOOP)
                is_stuck = is_idle and expected[self.matched].kind not in WAKES
                machine.end(Outcome.HUNG if is_stuck else Outcome.RUNNING, "hangs")
        return machine.trace.ending

    def has_departed(self, ending: Ending) -> bool:
        """Whether a run with this ending did something else than the original, and not merely less."""
        if self.matched < len(self._original.events):
            return ending.outcome is not Outcome.RUNNING
        is_fault = ending.outcome in (Outcome.CRASHED, Outcome.VIOLATION, Outcome.DEPARTED)
        return is_fault and self._original.ending.outcome is not Outcome.CRASHED


def _stop_at_violations(machine: Machine, manifest: Manifest) -> None:
    """Ends the run where the hardened image enters its violation routine, and names the cause."""

    def on_violation(*_: object) -> None:
        number, place = map(machine.cpu.get, machine.argument_registers)
        if isinstance(machine, RiscV):
            place = machine.cpu.get(machine.link_register) - 2
        elif place & 1:  # a return address
            place -= 3
        cause = THUMB_CAUSES[number - 1] if 0 < number <= len(THUMB_CAUSES) else str(number)
        at = f", on a store to {machine.refused_store:#010x}" if cause == "store" and machine.refused_store else ""
        machine.end(Outcome.VIOLATION, f"stops with the violation `{cause}`{at}", place, cause)

    for routine in with_role(manifest.routines, Role.VIOLATION):
        machine.cpu.hook(unicorn.UC_HOOK_CODE, on_violation, Range(routine.address, routine.address + 1))
    if isinstance(machine, RiscV) and manifest.isolation == PMP:
        memory = manifest.memory
        machine.confine_user_stores(without([*memory.ram, *memory.devices], [*memory.protected, *memory.flash]))


def _ignore_boot_stub(machine: Machine, manifest: Manifest) -> None:
    """Leaves out what the boot stub writes to a watchdog: all writes until the firmware's first instruction."""
    if not any(routine.parameters.get("watchdog") for routine in with_role(manifest.routines, Role.BOOT)):
        return
    compare_event = machine.on_event

    def on_start(*_: object) -> None:
        machine.on_event = compare_event

    machine.on_event = lambda _: None
    start = next(routine.address for routine in manifest.routines if routine.name == "firmware_reset")
    machine.cpu.hook(unicorn.UC_HOOK_CODE, on_start, Range(start, start + 1))


def _spoil_dead_stack(machine: Machine, filler: int) -> None:
    """Overwrites what each function leaves on the stack, as hardening changes the return addresses there."""
    last_sp = 0

    def on_block(*_: object) -> None:
        nonlocal last_sp
        sp = machine.cpu.get(machine.sp_register)
        if 0 < sp - last_sp < 4 * _DEAD_STACK:
            size = min(sp - last_sp, _DEAD_STACK)
            machine.cpu.write(sp - size, bytes([filler]) * size)
        last_sp = sp

    machine.cpu.hook(unicorn.UC_HOOK_BLOCK, on_block)


def _is_repeatable(original: OriginalBoot, run: Run, events: int) -> bool:
    """Whether the original's own first events are the same, whatever lay on its stack and wherever it was woken."""
    trace = replace(run.trace, events=run.trace.events[:events], ending=Ending(Outcome.CRASHED, 0, ""))
    was_woken = any(event.kind is Kind.WAKE_FROM_LOOP for event in trace.events)
    for rerun in range(_RERUNS if was_woken else 1):
        machine = machine_for(original.board, original.image, run.seed, run.withheld)
        _spoil_dead_stack(machine, filler=0x3B + 0x44 * rerun)
        follower = _Follower(machine, trace)
        if follower.has_departed(follower.run(SLICE + 1 + 6 * rerun)):
            return False
    return True


def _in_original(hardened: Image, address: int) -> int | None:
    """The address in the original that an address in the hardened image stands for, if any."""
    section = hardened.section(address_map.SECTION)
    addresses = AddressMap.from_bytes(section.data) if section else None
    area = addresses.area_at(address) if addresses else None
    if area is None:
        return address if hardened.read(address, 1) else None
    origin = addresses.origin(address) if addresses and area.place is Place.CODE else None
    return origin[0] if origin else area.owner if isinstance(area.owner, int) else None


class _Comparison(NamedTuple):
    """How the hardened image fared against one run of the original."""

    run: Run
    matched: int  # events
    difference: BootDifference | None = None
    cut_short: str = ""  # why the rest of the run was not compared

    @property
    def ending(self) -> str:
        trace = self.run.trace
        if self.cut_short:
            return f"only {self.matched:,} of {len(trace.events):,} events were compared, as {self.cut_short}"
        return f"at {trace.ending.address:#010x} the original {trace.ending.text}"


def _compare(original: OriginalBoot, run: Run, hardened: Image, manifest: Manifest) -> _Comparison:
    """Boots the hardened image against one run of the original."""
    machine = machine_for(with_room_for(original.board, hardened), hardened, run.seed, run.withheld)
    _stop_at_violations(machine, manifest)
    follower = _Follower(machine, run.trace, manifest.memory.stack)
    _ignore_boot_stub(machine, manifest)
    ending = follower.run(slack=_EFFORT_SLACK / len(original.runs))
    matched, rest = follower.matched, run.trace.events[follower.matched :]
    if not follower.has_departed(ending):
        return _Comparison(run, matched, cut_short="the time was up" if rest else "")
    if ending.violation is None and not _is_repeatable(original, run, matched + 1):
        return _Comparison(run, matched, cut_short="the rest depends on timing, or on what lay on the stack")
    instead = str(rest[0]) if rest else run.trace.ending.text
    if rest and ending.outcome is not Outcome.DEPARTED:
        instead = f"goes on and {instead}"
    address = _in_original(hardened, ending.address)
    text = f"the hardened image {ending.text}, where the original {instead}"
    place = original.board.start if address is None else address
    return _Comparison(run, matched, BootDifference(run.seed, place, text, ending.violation))


def _first_difference(comparisons: list[_Comparison]) -> BootDifference | None:
    """The first difference that counts against the hardened image.

    A made-up length or index can send stores astray, and the original then crashes where the output stops them.

    So a refused store in such a run counts only if every seed shows a difference.
    """
    is_unanimous = all(one.difference for one in comparisons)
    for run, _, difference, _ in comparisons:
        if difference and (is_unanimous or not (run.has_crashed and difference.violation == "store")):
            return difference
    return None


def compare(original: OriginalBoot, hardened: Image, manifest: Manifest) -> BootSummary:
    """Boots the hardened image with each of the original's seeds, and sums up how far they agree."""
    runs = original.runs
    comparisons = [_compare(original, run, hardened, manifest) for run in runs]
    furthest = max(comparisons, key=lambda one: (not one.run.has_crashed, len(one.run.functions)))
    return BootSummary(
        seeds=len(runs),
        functions=len(set[int]().union(*(run.functions for run in runs))),
        interrupts=sum(run.trace.interrupts for run in runs),
        tasks=max(len(run.evidence.tasks) for run in runs),
        accesses=sum(event.kind not in WAKES for one in comparisons for event in one.run.trace.events[: one.matched]),
        ending=furthest.ending,
        ended_early=furthest.run.has_crashed or bool(furthest.cut_short),
        difference=_first_difference(comparisons),
    )
