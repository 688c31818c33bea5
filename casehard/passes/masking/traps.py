"""Leads every trap through one entry, which saves the mask registers, and restores them before `mret`.

The firmware's own mtvec lies in RAM. A vector table's slots have no room to load a mask.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from casehard.isa.instruction import Instruction
from casehard.isa.riscv.machine import MEPC, MTVEC
from casehard.isa.riscv.registers import NAMES, RA
from casehard.passes.riscv.csrs import virtual_csr
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch
from casehard.rewriter.riscv.lower import HALT
from casehard.rewriter.riscv.patches import dead_registers
from casehard.verify.masked import listings


def trap_entry(vectors: Mapping[int, int], mtvec: int) -> str:
    """`vectors` has each handler by the value of mtvec, plus four times the interrupt where that is vectored."""
    if not vectors:
        return ".trap"
    lines = [listings.ENTER, f"li t0, {mtvec}", "lw t0, 0(t0)"]
    if any(key & 1 for key in vectors):
        lines += ["andi t1, t0, 1", "beqz t1, search", "csrr t1, mcause", "bge t1, zero, search"]
        lines += ["slli t1, t1, 2", "add t0, t0, t1", "search:"]
    for key, handler in sorted(vectors.items()):
        lines += [f"li t1, {key}", f"beq t0, t1, handler_{handler:x}"]
    return "\n".join([*lines, ".trap"])


def _rounded_up(instruction: Instruction, scratch: Scratch) -> str:
    """A handler that steps over what was a compressed instruction, or looks like one when masked, adds only two."""
    value, source = scratch.names[0], NAMES[instruction.n]
    return f"addi {value}, {source}, 2\nandi {value}, {value}, -4\ncsrrw {NAMES[instruction.d]}, mepc, {value}"


def _start_function(node: Node) -> Patch:
    via = NAMES[dead_registers(node.live_in | 1 << RA, many=True)[0]]
    lines = [f"jal ra, start\n{HALT}\nstart:", f"la {via}, function_{node.callee:x}", f"csrw mepc, {via}"]
    return Patch("\n".join([*lines, f"ecr.lw eme, -4({via})", "ecr.addi emb, eme, 0", "mret"]))


def settle_traps(function: Function, mtvec: int) -> set[int]:
    """Returns the functions that an `mret` starts."""
    started = set()
    if function.is_handler:
        function.preamble.append(listings.RELOAD)
    for node in function.nodes:
        if (instruction := node.instruction) is None:
            continue
        csr = instruction.operands["c"] if instruction.name.startswith("csrr") else None
        if function.is_handler and node.role is Role.RETURN:
            node.replace(Patch(listings.LEAVE if instruction.name == "mret" else ".trap"))
        elif instruction.name == "mret" and node.callee is not None:
            started.add(node.callee)
            node.replace(_start_function(node))
        elif csr == MTVEC:
            node.replace(Patch(partial(virtual_csr, instruction, mtvec, False), scratch=4))
        elif csr == MEPC and instruction.name == "csrrw":
            node.replace(Patch(partial(_rounded_up, instruction), scratch=1))
    return started
