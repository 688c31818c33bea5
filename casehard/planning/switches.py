"""The kinds of stack switch: the ways in which firmware goes on with an sp that no call or return has given it.

Each kind is a class. The plan lists those that the firmware has, and the passes protect each in its own way.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from casehard.model.options import Options
from casehard.model.tasks import ListedTask
from casehard.planning.task_list import can_check_tasks, listed_tasks
from casehard.rewriter.frames import Frames
from casehard.rewriter.graphs import with_callers
from casehard.rewriter.program import Function, Program, Role
from casehard.rewriter.tasks import first_switch
from casehard.rewriter.values import Kind, number_of


@dataclass(frozen=True)
class LongJump:
    """`longjmp` goes back to an older frame of the same stack."""

    setjmp: frozenset[int]  # the functions that save such a frame


@dataclass(frozen=True)
class TaskSwitch:
    """A kernel's handler returns to another task, and the dispatcher checks that task's saved context."""

    listed: tuple[ListedTask, ...]  # by the policy


@dataclass(frozen=True)
class UncheckedTaskSwitch:
    """A kernel switches tasks, and nothing checks their saved contexts. Each starts at its function's old address."""


StackSwitch = LongJump | TaskSwitch | UncheckedTaskSwitch
SomeSwitch = TypeVar("SomeSwitch", bound=StackSwitch)


def of_kind(switches: Iterable[StackSwitch], kind: type[SomeSwitch]) -> SomeSwitch | None:
    """Returns the switch of that kind, if there is one."""
    return next((switch for switch in switches if isinstance(switch, kind)), None)


def _saves_context(function: Function, frames: Frames) -> bool:
    """Returns whether the function stores its return address and its caller's sp through a pointer, like `setjmp`."""
    saved = [
        node.before.registers[register]
        for node, _, access in function.stores()
        if access.base != frames.sp and not access.floating
        for register in access.registers
    ]
    return any(map(frames.is_return_address, saved)) and any(number_of(value, Kind.STACK) == 0 for value in saved)


def _setjmp_functions(program: Program, frames: Frames) -> frozenset[int]:
    """Returns the addresses of `setjmp` and of the functions that end in a jump to it."""
    found = {address for address, function in program.functions.items() if _saves_context(function, frames)}
    tails = {
        address: {node.known_callee for node in function.with_role(Role.TAIL_CALL, Role.INDIRECT_TAIL_CALL)}
        for address, function in program.functions.items()
    }
    return frozenset(with_callers(found, tails))


def fibre_assumptions(program: Program, frames: Frames) -> list[str]:
    """Warns of each function that both saves a context and jumps to another, as it is checked like `longjmp`."""
    return [
        f"the function at {function.address:#010x} goes only to a frame that is still live; a fibre switch will fail"
        for function in program.functions.values()
        if next(function.with_role(Role.LONG_JUMP), None) and _saves_context(function, frames)
    ]


def long_jumps(program: Program, frames: Frames) -> tuple[LongJump, ...]:
    """Returns the switch that `longjmp` makes, or nothing if the firmware has no such function."""
    if any(any(function.with_role(Role.LONG_JUMP)) for function in program.all_functions()):
        return (LongJump(_setjmp_functions(program, frames)),)
    return ()


def find_switches(program: Program, options: Options, frames: Frames) -> tuple[StackSwitch, ...]:
    """Returns each kind of switch that the firmware makes. Refuses one that the chosen passes cannot follow."""
    found: tuple[StackSwitch, ...] = long_jumps(program, frames)
    if can_check_tasks(program, options):
        return (*found, TaskSwitch(listed_tasks(program, options.tasks, word=frames.mask.bit_length() // 8)))
    return (*found, UncheckedTaskSwitch()) if first_switch(program) else found
