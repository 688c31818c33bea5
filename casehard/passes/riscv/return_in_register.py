"""Keeps a return address in a temporary that neither the function nor anything that it calls writes.

sw ra, 12(sp)      →    sw ra, 12(sp)
                        mv t6, ra
lw ra, 12(sp)      →    mv ra, t6

Registers are as safe as the shadow, since the dispatcher compares them all.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from casehard.isa.riscv.registers import NUMBERS
from casehard.passes.return_plan import is_simple
from casehard.rewriter.liveness import reserve_register
from casehard.rewriter.program import Function, Role
from casehard.rewriter.riscv.lift import RiscVProgram

_HOLDERS = tuple(NUMBERS[name] for name in ("t3", "t4", "t5", "t6"))
_EVERYTHING = -1
_USE_ROUTINES = (Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL, Role.LONG_JUMP, Role.RESUME)


def _callees(program: RiscVProgram, function: Function) -> set[Function]:
    """Returns the functions that it calls and goes on after, or that return for it."""
    calls = (node for node in function.nodes if node.next or node.role is Role.TAIL_CALL)
    return {program.functions[node.callee] for node in calls if node.callee is not None}


def _own_use(function: Function) -> int:
    """Returns the mask of the registers that the function itself may touch."""
    if (
        function.stays
        or function.trusted_as
        or any(node.role in _USE_ROUTINES or node.stack_change for node in function.nodes)
    ):
        return _EVERYTHING
    used = 0
    for node in function.nodes:
        used |= node.reads | node.writes | node.live_in | node.live_out
        if node.edited or (node.instruction and node.instruction.name == "mret"):  # by a plug-in
            return _EVERYTHING
    return used


def choose_holders(program: RiscVProgram, setjmp: Collection[int]) -> dict[Function, int]:
    """Returns the temporary for each function that can have one, and reserves it."""
    used: dict[Function, int] = {}
    holders: dict[Function, int] = {}
    for group in program.callees_first():
        for function in group:
            used[function] = _EVERYTHING if function.address in setjmp else _own_use(function)
            for callee in _callees(program, function):
                used[function] |= _EVERYTHING if callee in group else used[callee]
            free = [register for register in _HOLDERS if not used[function] >> register & 1]
            calls = any(node.next for node in function.with_role(Role.CALL))
            if free and calls and not function.is_handler and is_simple(function, program.frames):
                holders[function] = free[0]
                used[function] |= 1 << free[0]
    for function, register in holders.items():
        reserve_register(register, function, partial(_callees, program))
    return holders
