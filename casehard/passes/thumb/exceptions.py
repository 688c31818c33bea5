"""Leads each handler through the fault filter and the dispatcher. Both leave lr and sp as the core set them.

handler:      →    handler:  mov ip, pc
    ...                      b   enter
    bx lr                    ...
                             b   leave
"""

from __future__ import annotations

from collections.abc import Hashable

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import LR
from casehard.isa.thumb.system import BUS_FAULT, HARD_FAULT, MEM_MANAGE
from casehard.rewriter.program import Function, Patch, Program, Role
from casehard.rewriter.thumb.lower import load_into


def _through(routine: str) -> list[str]:
    """Returns a call that leaves lr alone: the routine comes back to the instruction after these two."""
    return ["mov ip, pc", f"b {routine}"]


def filter_faults(program: Program) -> None:
    """Starts each fault handler with the filter, which deals with the faults of unprivileged stores."""
    for address in {program.vectors.get(number) for number in (HARD_FAULT, MEM_MANAGE, BUS_FAULT)}:
        if address is not None:
            program.handlers[address].preamble += _through("filter")


def leaving(has_tasks: bool) -> str:
    """Returns the listing that ends a dispatched handler. With tasks, r0 says that EXC_RETURN is as it came."""
    return "movs r0, #0\nb leave" if has_tasks else "b leave"


def dispatch(handler: Function, aliases: dict[str, Hashable], core: Core, leave: str) -> None:
    """Starts the handler with the dispatcher, and replaces each of its exits with `leave`."""
    handler.preamble += ["mov ip, lr", "bl enter"] if core.is_armv6m else _through("enter")
    for node in handler.with_role(Role.RETURN, Role.TAIL_CALL):
        if node.instruction is None:
            name = f"function_{node.callee:x}"
            aliases[name] = ("function", node.callee)
            node.replace(Patch(f"bl {name}\n{leave}"))
        else:
            last = load_into(node.instruction, LR, core.is_armv6m) if node.instruction.access else ""
            node.replace(Patch(f"{last}\n{leave}"))
