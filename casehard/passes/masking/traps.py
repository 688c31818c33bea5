"""Leads every trap through one entry, which saves the mask registers, and restores them before `mret`.

The firmware's own mtvec lies in RAM. A vector table's slots have no room to load a mask.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.items import add_constant
from casehard.isa.riscv.machine import MEPC, MSTATUS, MTVEC, written_csr
from casehard.isa.riscv.registers import NAMES, RA
from casehard.model.errors import RefusalError
from casehard.passes.riscv.csrs import virtual_csr
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import ALL_CALLS, Function, Node, Patch, Role, Scratch
from casehard.rewriter.riscv.lower import HALT
from casehard.rewriter.riscv.patches import dead_registers
from casehard.runtime import masking

_ROOM = 48


def _rounded_up(instruction: Instruction, scratch: Scratch) -> str:
    """A write to mepc that rounds up to a word.

    A handler adds only two to step over what was a compressed instruction, or looks like one when masked.
    """
    value, source = scratch.names[0], NAMES[instruction.n]
    return f"addi {value}, {source}, 2\nandi {value}, {value}, -4\ncsrrw {NAMES[instruction.d]}, mepc, {value}"


def _start_function(node: Node, never_returns: bool) -> Patch:
    """The patch for an `mret` that starts a function."""
    via = NAMES[dead_registers(node.live_in | 1 << RA, many=True)[0]]
    lines = [f"jal ra, start\n{HALT}\nstart:"] if never_returns else []
    lines += [f"la {via}, function_{node.callee:x}", f"csrw mepc, {via}", f"ecr.lw eme, -4({via})"]
    return Patch("\n".join([*lines, "ecr.addi emb, eme, 0", "mret"]))


def _may_nest(node: Node) -> bool:
    """Whether a callee or another trap may use the shadow below sp from here on."""
    found = node.instruction
    may_trap = found is not None and (written_csr(found) == MSTATUS or found.flow in (Flow.SYSTEM_CALL, Flow.TRAP))
    return may_trap or node.role in ALL_CALLS


@dataclass
class Traps:
    """The pass for trap handlers, `mret`, and the accesses to mtvec and mepc."""

    frames: Frames
    mtvec: int  # where the firmware's lies
    distance: int  # from the stack to its shadow
    started: set[int] = field(default_factory=set)  # the functions that an `mret` starts

    def entry(self, vectors: Mapping[int, int]) -> str:
        """The listing of the one trap entry.

        `vectors` has each handler by the value of mtvec, plus four times the interrupt where that is vectored.
        """
        if not vectors:
            return ".trap"
        lines = [masking.sequence(masking.ENTER, self.distance), f"li t0, {self.mtvec}", "lw t0, 0(t0)"]
        if any(key & 1 for key in vectors):
            lines += ["andi t1, t0, 1", "beqz t1, search", "csrr t1, mcause", "bge t1, zero, search"]
            lines += ["slli t1, t1, 2", "add t0, t0, t1", "search:"]
        for key, handler in sorted(vectors.items()):
            lines += [f"li t1, {key}", f"beq t0, t1, handler_{handler:x}"]
        return "\n".join([*lines, ".trap"])

    def _dispatch(self, handler: Function) -> None:
        """Makes a handler restore the masks. A frame that is too small to cover the saved ones gets more room."""
        depths = (self.frames.depth(node.before) for node in handler.nodes if _may_nest(node))
        room = _ROOM if any(depth is not None and depth < masking.FRAME for depth in depths) else 0
        handler.preamble += [masking.sequence(masking.RELOAD, self.distance), *add_constant("sp", "sp", -room)]
        for node in handler.with_role(Role.RETURN):
            if node.instruction is None or node.instruction.name != "mret":
                reason = "a trap handler goes on without an mret, as one that probes for a CSR does"
                raise RefusalError(node.address, reason, "choose the other passes")
            node.replace(
                Patch("\n".join([*add_constant("sp", "sp", room), masking.sequence(masking.LEAVE, self.distance)]))
            )

    def settle(self, function: Function) -> None:
        """Patches all that a function does with traps."""
        if function.is_handler:
            self._dispatch(function)
        for node in function.nodes:
            if (instruction := node.instruction) is None:
                continue
            csr = instruction.operands["c"] if instruction.name.startswith("csrr") else None
            if instruction.name == "mret" and node.callee is not None:
                self.started.add(node.callee)
                node.replace(_start_function(node, function.is_handler or node.role is Role.CALL))
            elif csr == MTVEC:
                node.replace(Patch(partial(virtual_csr, instruction, self.mtvec, False), scratch=4))
            elif csr == MEPC and instruction.name == "csrrw":
                node.replace(Patch(partial(_rounded_up, instruction), scratch=1))
