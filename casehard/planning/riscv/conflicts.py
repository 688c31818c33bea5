"""What RISC-V firmware may do that the isolation would stop: some stores, and all that upsets the PMP."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from casehard.isa.riscv import machine
from casehard.isa.riscv.registers import SP
from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range, covered, merged
from casehard.model.settings import INLINE_CHECKS
from casehard.planning.closed_stores import NULL_REACH, closed_store
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node, Program
from casehard.rewriter.values import Kind

_USE_CHECKS = "choose --isolation checks"


def fixed_spans(function: Function, frames: Frames) -> Iterator[tuple[Node, Range]]:
    """Yields each store to an address that is proven constant, with the bytes that it writes."""
    for node, _, access in function.stores():
        where = frames.address_of(access, node.before)
        if where is not None and where.kind is Kind.CONSTANT and where.proven:
            yield node, Range(where.number, where.number + access.size)


def refuse_closed(
    function: Function, program: Program, frames: Frames, memory: MemoryMap, writable: Sequence[Range]
) -> None:
    """Refuses a store to a fixed address that will not be writable, as it would always end in a violation."""
    for node, span in fixed_spans(function, frames):
        stacks = memory.tasks.stacks if memory.tasks else []  # the check asks whose that is
        if covered(span, merged([*writable, *stacks])) or not NULL_REACH <= span.start < frames.mask - NULL_REACH:
            continue
        raise closed_store(node, span, program, memory)


def refuse_upsetting_pmp(node: Node) -> None:
    """Refuses an instruction that the PMP's settings, or the way that stores are put under them, would not survive."""
    if node.instruction is None:
        return
    if node.instruction.name == "mret" and node.callee is not None:
        raise RefusalError(node.address, "the firmware enters a lower mode", _USE_CHECKS, INLINE_CHECKS)
    if machine.written_csr(node.instruction) in machine.PMP_REGISTERS:
        raise RefusalError(node.address, "the firmware programs the PMP itself", _USE_CHECKS, INLINE_CHECKS)


def refuse_special_stores(trusted: Function) -> None:
    """Refuses the stores of trusted code that cannot be lifted out of the PMP's reach, as only plain ones can."""
    for node, instruction, access in trusted.stores():
        if access.base != SP and (access.exclusive or access.floating or instruction.imm is None):
            reason = f"trusted code cannot keep its privilege for {instruction.name}"
            raise RefusalError(node.address, reason, _USE_CHECKS, INLINE_CHECKS)
