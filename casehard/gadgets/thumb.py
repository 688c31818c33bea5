"""Scans Thumb code for gadgets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import LR

_ENDINGS = (Flow.INDIRECT_JUMP, Flow.INDIRECT_CALL, Flow.TABLE, Flow.SYSTEM_CALL)
_CALLS = (Flow.CALL, Flow.INDIRECT_CALL)


@dataclass(frozen=True)
class Run:
    """A gadget's instructions, and what the instruction set says about them."""

    address: int
    code: bytes
    follows_call: bool
    stores: bool
    chooses_target: bool  # given an attacker who controls the stack and the registers
    ends_in_check: bool


def _run_from(
    instructions: Sequence[Instruction | None], first: int, depth: int, start: int, checks: frozenset[int]
) -> list[Instruction] | None:
    run: list[Instruction] = []
    position, conditional = first, 0
    while len(run) < depth and position < len(instructions) and (instruction := instructions[position]):
        run.append(instruction)
        leaves = instruction.flow in (Flow.JUMP, Flow.CALL)
        if instruction.flow in _ENDINGS or (leaves and start + 2 * position + (instruction.imm or 0) in checks):
            return run
        if not conditional and (leaves or instruction.flow is Flow.TRAP or instruction.name == "bkpt"):
            return None
        conditional = (
            len(it_conditions(instruction.operands["c"])) if instruction.name == "it" else max(0, conditional - 1)
        )
        position += instruction.size // 2
    return None


def _chooses_target(run: Sequence[Instruction]) -> bool:
    """A return through lr goes back to the previous gadget, unless this one loads lr itself."""
    last = run[-1]
    if last.flow is Flow.INDIRECT_JUMP and last.access is None and last.m == LR:
        return any(instruction.writes >> LR & 1 for instruction in run[:-1])
    return last.flow is not Flow.SYSTEM_CALL


def scan(data: bytes, start: int, depth: int, checks: frozenset[int]) -> Iterator[Run]:
    """A branch to one of the `checks` stands for the indirect transfer that it replaced."""
    instructions = [decode(data[offset : offset + 4]) for offset in range(0, len(data) - 1, 2)]
    flows = (*_ENDINGS, Flow.JUMP, Flow.CALL) if checks else _ENDINGS
    endings = [position for position, last in enumerate(instructions) if last and last.flow in flows]
    for position in sorted({first for ending in endings for first in range(max(0, ending - 2 * depth), ending + 1)}):
        run = _run_from(instructions, position, depth, start, checks)
        if run is None:
            continue
        earlier = ((instructions[position - size // 2], size) for size in (2, 4) if position >= size // 2)
        yield Run(
            address=start + 2 * position,
            code=b"".join(instruction.code for instruction in run),
            follows_call=any(call is not None and call.size == size and call.flow in _CALLS for call, size in earlier),
            stores=any(instruction.access and instruction.access.store for instruction in run),
            chooses_target=_chooses_target(run),
            ends_in_check=run[-1].flow in (Flow.JUMP, Flow.CALL),
        )
