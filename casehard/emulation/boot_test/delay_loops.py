"""Cuts short the loops that only count in a register, as delays do. The core ends up as it would have anyway."""

from __future__ import annotations

from typing import NamedTuple

from casehard.emulation.boot_test.machine import Machine
from casehard.isa.instruction import Flow, Instruction

_LONGEST = 24  # instructions
_ADDITIONS = {"add": 1, "addi": 1, "addiw": 1, "sub": -1}
_ROUNDS_LEFT = 4
_WORD = 1 << 32


class _Loop(NamedTuple):
    counter: int
    step: int
    compared: list[Instruction]


def _body(machine: Machine, pc: int) -> list[Instruction]:
    """The straight code around `pc` that ends in a branch back to its start, if there is any."""

    def up_to_a_branch(address: int) -> tuple[int, list[Instruction]]:
        found: list[Instruction] = []
        while len(found) < _LONGEST and (instruction := machine.decode(address)):
            found.append(instruction)
            if instruction.flow is not Flow.NEXT:
                return (address, found) if instruction.flow is Flow.BRANCH else (0, [])
            address += instruction.size
        return 0, []

    branch, rest = up_to_a_branch(pc)
    start = branch + (rest[-1].imm or 0) if rest else pc + 1
    end, body = up_to_a_branch(start) if start <= pc else (0, [])
    return body if end == branch else []


def _loop_at(machine: Machine) -> _Loop | None:
    """The delay loop at pc: one addition of a constant, and otherwise only comparisons and no-ops."""
    body = _body(machine, machine.pc)
    working = [found for found in body if found.name != "nop" and not (found.name == "addi" and found.d == 0)]
    compared = [found for found in working if found.name == "cmp" or found.flow is Flow.BRANCH]
    others = [found for found in working if found not in compared]
    if len(others) != 1 or any(found.operands.get("s") for found in compared):  # a shifted operand
        return None
    addition = others[0]
    if addition.name not in _ADDITIONS or addition.d != addition.n or not addition.imm:
        return None
    return _Loop(addition.d, _ADDITIONS[addition.name] * addition.imm, compared)


def skip_delay(machine: Machine) -> bool:
    """Moves the counter to just before the next value at which a comparison could change. Returns whether it did."""
    if (loop := _loop_at(machine)) is None:
        return False
    limits = {0}
    for found in loop.compared:
        limits |= {machine.register(number) for number in (found.n, found.m) if number >= 0 and number != loop.counter}
        if found.name == "cmp" and found.imm is not None:
            limits.add(found.imm)
    limits |= {limit + _WORD // 2 for limit in limits}  # where a difference changes its sign
    value, direction = machine.register(loop.counter), 1 if loop.step > 0 else -1
    distances = [(limit - value) * direction % _WORD for limit in limits]
    margin = _ROUNDS_LEFT * abs(loop.step)
    if min(distances) <= margin or max(distances) >= _WORD - margin:  # it has only just passed one
        return False
    machine.set_register(loop.counter, value + (min(distances) - margin) // abs(loop.step) * loop.step)
    return True
