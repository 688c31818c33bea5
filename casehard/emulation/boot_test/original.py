"""Boots the original image with several seeds, and keeps what it did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from casehard.emulation.boot_test.board import Board, board_for
from casehard.emulation.boot_test.cortex_m import CortexM
from casehard.emulation.boot_test.counting_loops import Alarm
from casehard.emulation.boot_test.delay_loops import skip_delay
from casehard.emulation.boot_test.machine import Machine
from casehard.emulation.boot_test.observer import Observer
from casehard.emulation.boot_test.riscv import RiscV
from casehard.emulation.boot_test.trace import Kind, Outcome, Trace
from casehard.image.image import Image
from casehard.isa.thumb.vectors import find_table
from casehard.model.evidence import Evidence
from casehard.model.options import CORTEX_M, Options
from casehard.model.ranges import Range, merged

SEEDS = 3
SLICE, LONG_SLICE = 1000, 20_000  # instructions
# In effort, which is about microseconds: for one seed, with no new code, and with no new code while watched.
_BUDGET, _PATIENCE, _WATCHED_PATIENCE = 450_000, 220_000, 25_000
_OTHER_SEEDS = 0.5  # their share of that time
_LONGEST_IDLE_LOOP = 300
_STEPS_TO_FIRST_SP = 100
_MOST_PIECES, _SMALLEST_PAGE = 100, 1024  # Unicorn aborts the process when it has a thousand areas
_FEW_READS = 4  # firmware that reads devices less often does the same with any seed


@dataclass(frozen=True)
class Run:
    """What the original did with one seed. `withheld` are the interrupts that never came."""

    seed: int
    withheld: frozenset[int]
    stuck_in: int | None  # the interrupt in whose handler it crashed, or stayed
    trace: Trace
    evidence: Evidence
    functions: set[int]

    @property
    def has_crashed(self) -> bool:
        return self.trace.ending.outcome is Outcome.CRASHED


@dataclass(frozen=True)
class OriginalBoot:
    """The original's runs, against which any number of hardened images can be compared."""

    image: Image
    board: Board
    runs: Sequence[Run]

    @cached_property
    def evidence(self) -> Evidence:
        """The evidence of all runs together.

        A run that crashed was probably led astray by a device, so what it did to memory rules nothing out.

        If all crashed, the one that wrote least counts.
        """
        all_seen = [run.evidence for run in self.runs]
        least = min(all_seen, key=lambda seen: sum(span.size for span in seen.ram_written))
        return _joined(all_seen, [run.evidence for run in self.runs if not run.has_crashed] or [least])


def _joined(all_seen: Sequence[Evidence], sound: Sequence[Evidence]) -> Evidence:
    """Joins the evidence of several runs. What they did to memory is taken only from the `sound` ones."""
    targets, reads = defaultdict[int, frozenset[int]](frozenset), defaultdict[int, tuple[Range, ...]](tuple)
    for seen in all_seen:
        for site, found in seen.targets.items():
            targets[site] |= found
    for seen in sound:
        for site, spans in seen.reads.items():
            reads[site] = tuple(merged([*reads[site], *spans]))
    stacks = [stack for seen in sound for stack in seen.stacks]
    return Evidence(
        targets=dict(targets),
        reads=dict(reads),
        copies=tuple(dict.fromkeys(copy for seen in all_seen for copy in seen.copies)),
        pointers=frozenset[int]().union(*(seen.pointers for seen in all_seen)),
        ram_written=tuple(merged(span for seen in sound for span in seen.ram_written)),
        flash_written=tuple(merged(span for seen in sound for span in seen.flash_written)),
        stacks=tuple(sorted(merged(stacks), key=lambda stack: not stack.covers(stacks[0]))),
        vector_tables=frozenset[int]().union(*(seen.vector_tables for seen in all_seen)),
        handlers=frozenset[int]().union(*(seen.handlers for seen in all_seen)),
        tasks=frozenset[int]().union(*(seen.tasks for seen in all_seen)),
    )


def machine_for(board: Board, image: Image, seed: int, withheld: frozenset[int] = frozenset()) -> Machine:
    machine = CortexM(board, image, seed) if board.arch in CORTEX_M else RiscV(board, image, seed)
    machine.withheld = withheld
    return machine


def is_time_to_look(quiet_slices: int) -> bool:
    """Whether to look for an idle loop. That is slow, so it is done ever less often while nothing happens."""
    return quiet_slices.bit_count() == 1 or quiet_slices % 64 == 63


def pass_time(machine: Machine, longest_idle_loop: int) -> bool:
    """Skips a delay, or wakes the core from an idle loop. Returns whether it did either."""
    if skip_delay(machine):
        return True
    if not longest_idle_loop or not machine.is_idle(longest_idle_loop):
        return False
    machine.wake(Kind.WAKE_FROM_LOOP)
    return True


def _run(board: Board, image: Image, seed: int, length: float, withheld: frozenset[int] = frozenset()) -> Run:
    """Runs the original with one seed, until it ends, its time is up, or nothing new has happened for a while."""
    machine = machine_for(board, image, seed, withheld)
    observer, trace, quiet, slices = Observer(machine), machine.trace, 0, 0
    alarm, watched_patience = Alarm(machine), _WATCHED_PATIENCE
    while not machine.has_ended:
        events, slices = len(trace.events), slices + 1
        machine.execute(SLICE if observer.is_watching or quiet < 16 else LONG_SLICE)
        observer.between_slices()
        if slices.bit_count() == 1 and slices <= 256:
            observer.memory.note_pointers()
        quiet = quiet + 1 if len(trace.events) == events else 0
        if is_time_to_look(quiet):
            if pass_time(machine, _LONGEST_IDLE_LOOP):
                quiet = 0
            elif quiet > 1 and machine.sources():
                alarm.set_by_counter()
        stale = trace.effort - observer.last_news
        share = 2 * length if seed == 0 and machine.reads < _FEW_READS else length  # it gets the other seeds' time
        if trace.effort > share * _BUDGET or stale > share * _PATIENCE:
            machine.end(Outcome.RUNNING, "was still running")
        elif observer.is_watching and stale > watched_patience:
            observer.look_away()
            watched_patience = max(watched_patience // 2, _WATCHED_PATIENCE // 16)
    return Run(seed, withheld, machine.running_interrupt(), trace, *observer.results())


def _first_sp(image: Image, arch: str, options: Options) -> int:
    """The stack pointer of a RISC-V image. The file does not state it, but start-up sets it before anything else."""
    machine = machine_for(board_for(image, arch, options, image.entry, 0), image, 0)
    machine.execute(_STEPS_TO_FIRST_SP)
    return machine.cpu.get(machine.sp_register)


def find_board(image: Image, arch: str, options: Options) -> Board | None:
    """The board to boot an image on. None if it shows no place to start, or loads into too many places."""
    if len(merged(image.loaded, bridge=_SMALLEST_PAGE)) > _MOST_PIECES:
        return None
    if arch not in CORTEX_M:
        return board_for(image, arch, options, image.entry, 0 if options.ram else _first_sp(image, arch, options))
    table = find_table(image.number, image.loaded, [])
    return board_for(image, arch, options, table.start, image.number(table.start) or 0) if table else None


def boot_original(image: Image, board: Board, seeds: int = SEEDS, length: float = 1) -> OriginalBoot:
    """Runs the original once for each seed, or only once if it hardly reads a device. `length` scales the time."""
    runs = [_run(board, image, 0, length)]
    if sum(event.kind is Kind.READ for event in runs[0].trace.events) >= _FEW_READS:
        for seed in range(1, seeds):
            # An interrupt with no cause often ends in a null pointer or a default handler. Later runs go on without it.
            withheld = frozenset(run.stuck_in for run in runs if run.stuck_in is not None)
            runs.append(_run(board, image, seed, length * _OTHER_SEEDS, withheld))
    return OriginalBoot(image, board, runs)
