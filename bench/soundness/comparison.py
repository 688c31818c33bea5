"""Has the verifier walk generated programs, and runs each that it accepts."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from bench.soundness import cores
from bench.soundness.cores import CODE, MEMORY, STACK, VIOLATION, Core
from bench.soundness.machine import Machine, States
from bench.soundness.programs import Program
from bench.soundness.riscv_steps import RiscVWriter
from bench.soundness.thumb_steps import ThumbWriter
from casehard.image.image import bare_image
from casehard.isa.instruction import EncodingError, Instruction
from casehard.isa.riscv.encode import render as riscv_text
from casehard.isa.riscv.machine import guard_budget as riscv_budget
from casehard.isa.thumb import system
from casehard.isa.thumb.encode import render as thumb_text
from casehard.model.manifest import Manifest, Routine
from casehard.model.ranges import Range
from casehard.verify.context import Context
from casehard.verify.riscv.walk import RiscVWalker
from casehard.verify.thumb.walk import ThumbWalker


@dataclass(frozen=True)
class Difference:
    core: Core
    number: int  # of the program; it alone decides the program and its runs
    accepted: int  # how many programs had been accepted until then
    text: str


@dataclass
class Tally:
    generated: int = 0
    accepted: int = 0
    steps: int = 0
    differences: list[Difference] = field(default_factory=list)


class _RejectedError(Exception):
    pass


class _StopsAtFirst(dict[Any, str]):
    """Takes the place of the findings. One is enough, and the rest of the walk would be wasted."""

    def setdefault(self, key: Any, message: str = "", /) -> str:
        raise _RejectedError(message)


def program_of(core: Core, number: int) -> Program:
    return (RiscVWriter if core.is_riscv else ThumbWriter)(core, number).write()


def listing(core: Core, number: int) -> Iterator[str]:
    """Yields a program's lines, with the address of each label."""
    program = program_of(core, number)
    labels = core.assemble(program.lines)[1]
    for line in program.lines:
        if isinstance(line, Instruction):
            yield f"    {riscv_text(line, cores.RV32) if core.is_riscv else thumb_text(line)}"
        elif isinstance(line, str) and line.endswith(":"):
            yield f"{line} {labels[line[:-1]]:#x}"
        else:
            yield f"    {line}"


def derived_states(core: Core, program: Program, code: bytes, labels: dict[Any, int]) -> States | None:
    """Returns the states before each instruction, or None if the program breaks a rule.

    Only the walk runs. What the driver would have learnt from the routines is given to it.
    """
    entries = [labels[name] for name in program.functions]
    routines = (Routine("violation_store", VIOLATION, {}), cores.store_check(core)[0])
    manifest = Manifest(
        core.arch,
        core.isolation,
        passes=(),
        claims={},
        memory=MEMORY,
        vectors=Range(0, 0),
        functions=tuple(map(Range, entries, [*entries[1:], CODE + len(code)])),
        pins=(),
        routines=routines,
        never_return=tuple(labels[name] for name in program.never_return),
        keeps={labels[name]: mask for name, mask in program.keeps.items()},
    )
    context = Context(bare_image("generated", "raw", {CODE: code}), manifest)
    facts = context.facts
    facts.routines, facts.writable, facts.states = {one.address: one for one in routines}, core.writable, {}
    context.findings.broken = _StopsAtFirst()
    walker = RiscVWalker(context, cores.RV32, core.isolation == "pmp", gp=0) if core.is_riscv else ThumbWalker(context)
    walker.add(entries[0])
    try:
        walker.run()
    except _RejectedError:
        return None
    return facts.states


def _slack_at_call(core: Core) -> int:
    """Returns how far into the guard sp may be when a function is entered."""
    if core.is_riscv:
        return riscv_budget(cores.GUARD.size)
    return system.CHECKED_SLACK_AT_CALL if core.isolation == "checks" else system.guard_budget(cores.GUARD.size)[0]


def _entry_sps(core: Core, states: States, chance: random.Random) -> list[int]:
    """Returns where sp starts in each run: far from the guard, and just too low for something that a state says."""
    lowest = STACK.start - _slack_at_call(core)
    touched = {state.touched for found in states.values() for _, state in found}
    too_low = sorted(sp for offset in touched if lowest <= (sp := STACK.start - offset - 4 & ~3) < STACK.end)
    near = chance.choice(too_low or (lowest, STACK.start, STACK.start + 64))
    return [STACK.end - 64, *sorted({near, *too_low[-1:]})]


def compare(core: Core, accepted: int, first: int = 0, most_differences: int = 1) -> Tally:
    """Generates the programs from number `first` on, until so many are `accepted` or enough of them differ."""
    machine, tally = Machine(core), Tally()
    for number in count(first):
        if tally.accepted == accepted or len(tally.differences) == most_differences:
            break
        tally.generated += 1
        program = program_of(core, number)
        try:
            code, labels = core.assemble(program.lines)
        except EncodingError:
            continue
        if (states := derived_states(core, program, code, labels)) is None:
            continue
        tally.accepted += 1
        machine.load(code, [labels[name] for name in program.functions], states)
        chance = random.Random(number)
        if found := next(filter(None, (machine.run(chance, sp) for sp in _entry_sps(core, states, chance))), None):
            tally.differences.append(Difference(core, number, tally.accepted, found))
    tally.steps = machine.steps
    return tally
