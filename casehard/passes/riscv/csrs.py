"""Keeps the firmware's CSR instructions from undoing the protections, and leads its handlers through the dispatcher.

csrw mstatus, a0      →    li   a5, FREE_BITS
                           and  a5, a5, a0
                           lui  a4, MPRV
                           or   a5, a5, a4
                           csrw mstatus, a5
"""

from __future__ import annotations

from functools import partial

from casehard.isa.instruction import Instruction
from casehard.isa.riscv import machine
from casehard.isa.riscv.machine import FREE_STATUS_BITS, MPP, MPRV, MSCRATCH, MSTATUS, MTVEC, written_csr
from casehard.isa.riscv.registers import CSR_NAMES, NAMES, SP, ZERO
from casehard.model.errors import only_cfi_possible
from casehard.model.ranges import Range
from casehard.passes.riscv.shadow_stack import privileged
from casehard.planning.riscv.conflicts import refuse_special_stores, refuse_upsetting_pmp
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch
from casehard.runtime import riscv as routines
from casehard.runtime.riscv.records import Header

_VIRTUAL = {MTVEC: Header.MTVEC, MSCRATCH: Header.MSCRATCH}


def _operand(instruction: Instruction, into: str, scratch: Scratch) -> str:
    """Returns the line that puts the CSR instruction's operand in a register."""
    if instruction.name.endswith("i"):
        return f"li {into}, {instruction.imm}"
    return f"addi {into}, {NAMES[instruction.n]}, {scratch.sp_shift if instruction.n == SP else 0}"


def _status(instruction: Instruction, is_read: bool, scratch: Scratch) -> str:
    """Accesses mstatus, but keeps MPRV on.

    The firmware reads what it would without the protection: MPRV off, and traps that come from machine mode.
    """
    value, spare = scratch.names
    operation, result = instruction.name[4], NAMES[instruction.d if is_read else ZERO]
    operand = NAMES[instruction.n] if instruction.imm is None else instruction.imm
    only_free_bits = instruction.name.endswith("i") and not (instruction.imm or 0) & ~FREE_STATUS_BITS
    if written_csr(instruction) is None or (only_free_bits and operation != "w"):
        lines = [f"{instruction.name} {result}, mstatus, {operand}"]
    else:
        lines = [
            _operand(instruction, value, scratch),
            f"li {spare}, {FREE_STATUS_BITS}",
            f"and {value}, {value}, {spare}",
        ]
        if operation == "w":
            lines += [f"li {spare}, {MPRV}", f"or {value}, {value}, {spare}"]
        lines.append(f"csrr{operation} {result}, mstatus, {value}")
    if is_read:
        lines += [f"li {spare}, {MPRV | MPP}", f"xor {result}, {result}, {spare}"]
    return "\n".join(lines)


def virtual_csr(instruction: Instruction, address: int, confined: bool, scratch: Scratch) -> str:
    """Accesses a word in place of a CSR that the dispatcher has taken over.

    csrrw a0, mscratch, a1      →    li t6, WORD
                                     lw t5, 0(t6)
                                     mv t4, a1
                                     sw t4, 0(t6)
                                     mv a0, t5
    """
    where, old, new, status = scratch.names
    lines = [f"li {where}, {address}", f"lx {old}, 0({where})"]
    if written_csr(instruction) is not None:
        lines.append(_operand(instruction, new, scratch))
        if instruction.name.startswith("csrrs"):
            lines.append(f"or {new}, {new}, {old}")
        elif instruction.name.startswith("csrrc"):
            lines += [f"xori {new}, {new}, -1", f"and {new}, {new}, {old}"]
        lines += privileged(f"sx {new}, 0({where})", status, confined)
    return "\n".join(lines if instruction.d == ZERO else [*lines, f"mv {NAMES[instruction.d]}, {old}"])


def _refuse_others(node: Node, instruction: Instruction, csr: int) -> None:
    """Refuses a write to any other CSR that could undo a protection."""
    if csr in machine.PMP_REGISTERS:
        return
    value = instruction.imm if instruction.name.endswith("i") else node.before.constant(instruction.n)
    if csr in machine.ONLY_CLEARED and (value == 0 or instruction.name[4] == "c"):
        if instruction.name[4] != "c":
            node.replace(Patch(f"csrr{instruction.name[4]} {NAMES[instruction.d]}, {csr}, zero"))
    elif not machine.is_harmless(csr):
        name = CSR_NAMES.get(csr, f"the vendor's CSR {csr:#x}")
        code = instruction.code.hex(" ")
        reason = f"the firmware writes {name} ({code}), which may change how stores or traps behave"
        raise only_cfi_possible(node.address, reason)


def restrict_csrs(function: Function, records: Range, width: int, confined: bool) -> None:
    """Replaces or refuses each CSR instruction that could undo a protection."""
    for node in function.nodes:
        instruction = node.instruction
        if confined:
            refuse_upsetting_pmp(node)
        if instruction is None or not instruction.name.startswith("csrr") or node.replacement:
            continue
        csr = instruction.operands["c"]
        if instruction.d == SP or (instruction.n == SP and csr in _VIRTUAL and node.stack_change):
            raise only_cfi_possible(node.address, "the firmware switches stacks through a CSR, outside a trap handler")
        if csr in _VIRTUAL:
            node.replace(
                Patch(partial(virtual_csr, instruction, records.start + width * _VIRTUAL[csr], confined), scratch=4)
            )
        elif csr == MSTATUS and confined:
            node.replace(Patch(partial(_status, instruction, bool(node.live_out & node.writes)), scratch=2))
        elif csr != MSTATUS and written_csr(instruction) is not None:
            _refuse_others(node, instruction, csr)


def _unconfined(store: str, scratch: Scratch) -> str:
    return "\n".join(privileged(store, scratch.names[0], confined=True))


def unconfine_stores(function: Function) -> None:
    """Lets the stores of trusted code pass the PMP. Those to its own frame do anyway."""
    refuse_special_stores(function)
    for node, found, access in function.stores():
        if access.base != SP:
            store = f"{found.name} {NAMES[found.m]}, {found.imm}({NAMES[found.n]})"
            node.replace(Patch(partial(_unconfined, store), scratch=1))


def dispatch(handler: Function, xlen: int) -> None:
    """Starts the handler with the dispatcher, and replaces its `mret` with `j leave`."""
    handler.preamble.append(routines.handler_preamble(xlen))
    for node in handler.with_role(Role.RETURN):
        is_mret = node.instruction is not None and node.instruction.name == "mret"
        node.replace(Patch("j leave" if is_mret else "j violation_context"))
