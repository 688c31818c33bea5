"""Rewrites a machine-mode kernel for user mode. Its busiest CSRs become words that it shares with the monitor.

csrci mstatus, 8      →    li   a5, CSRS
                           lw   a4, STATUS(a5)
                           andi a4, a4, -9
                           sw   a4, STATUS(a5)

Any other privileged instruction stays, and the monitor emulates it. So does one for which no registers are free.
"""

from __future__ import annotations

from collections import Counter
from functools import partial

from casehard.isa.instruction import Instruction
from casehard.isa.riscv import machine
from casehard.isa.riscv.registers import CSR_NAMES, NAMES, SP, ZERO
from casehard.model.errors import RefusalError
from casehard.model.ranges import Range, without
from casehard.planning.riscv.conflicts import fixed_spans
from casehard.rewriter.program import Function, Node, Patch, Program, Scratch
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.rewriter.riscv.patches import dead_registers
from casehard.rewriter.values import Kind, number_of
from casehard.runtime.enclaves.shipped import KERNEL_CSRS

# Those of machine.c: mie, and the ones whose writes change nothing. The first three of them must be zero.
_EMULATED = {
    *machine.ONLY_CLEARED, 0x301, 0x304, 0x306, 0x320, 0x344, *range(0xF11, 0xF15),
    0xB00, 0xB02, 0xB80, 0xB82, *range(0xC00, 0xC03), *range(0xC80, 0xC83),
}  # fmt: skip
_FLOATING_POINT = range(1, 4)
_OWN_MODES = "the monitor cannot give a kernel that, so take one that runs in plain machine mode"


def _change(instruction: Instruction, old: str, new: str) -> tuple[list[str], str]:
    """The lines that compute the CSR's new value, and the register that then holds it."""
    operation, source = instruction.name[4], instruction.imm or 0
    if instruction.name.endswith("i"):
        lines = {"w": f"li {new}, {source}", "s": f"ori {new}, {old}, {source}", "c": f"andi {new}, {old}, {~source}"}
        return [lines[operation]], new
    name = NAMES[instruction.n]
    if operation == "w":
        return [], name
    sets_bits = f"or {new}, {old}, {name}"
    return [sets_bits, f"xor {new}, {new}, {name}"] if operation == "c" else [sets_bits], new


def _scratch_needed(instruction: Instruction) -> int:
    return 1 if machine.written_csr(instruction) is None else 2 + (instruction.d != ZERO)


def _listing(instruction: Instruction, address: int, width: int, scratch: Scratch) -> str:
    """The code that stands for a CSR instruction. `address` is where the shared words lie, and `width` their size."""
    csr, result, where = instruction.operands["c"], NAMES[instruction.d], scratch.names[0]
    word, lines = f"{width * KERNEL_CSRS.index(CSR_NAMES[csr])}({where})", [f"li {where}, {address}"]
    if machine.written_csr(instruction) is None:
        return "\n".join([*lines, f"lx {result}, {word}"])
    new, old = scratch.names[1], scratch.names[-1]
    change, value = _change(instruction, old, new)
    operation = instruction.name[4]  # w, s or c: it writes, sets or clears
    if instruction.d != ZERO or operation != "w":
        lines.append(f"lx {old}, {word}")
    lines += [*change, f"sx {value}, {word}"]
    if csr == machine.MSTATUS and operation != "c":  # any trap delivers an interrupt that was held back
        lines += [f"lx {where}, {width * KERNEL_CSRS.index('attention')}({where})"]
        if operation == "w":  # a handler's write leaves MIE clear
            lines.append(f"and {where}, {where}, {value}")
        lines += [f"beqz {where}, none", "csrr zero, mhartid", "none:"]
    return "\n".join(lines if instruction.d == ZERO else [*lines, f"mv {result}, {old}"])


def _require_emulated(node: Node, instruction: Instruction) -> None:
    """Refuses an access to a CSR that the monitor does not emulate."""
    csr = instruction.operands["c"]
    name = CSR_NAMES.get(csr, f"the vendor's CSR {csr:#x}")
    if csr not in _EMULATED and csr not in _FLOATING_POINT:
        raise RefusalError(node.address, f"the kernel uses {name}", _OWN_MODES)
    if csr in machine.ONLY_CLEARED and machine.written_csr(instruction) and instruction.name[4] != "c":
        held = None if instruction.name.endswith("i") else node.before.registers[instruction.n]
        if instruction.imm != 0 and number_of(held, Kind.CONSTANT) != 0:
            raise RefusalError(node.address, f"the kernel sets {name}", _OWN_MODES)


class UserMode:
    """The pass that rewrites a kernel's CSR instructions. `csrs` is the address of the words that it shares."""

    def __init__(self, program: RiscVProgram, csrs: int) -> None:
        self._program, self._csrs = program, csrs
        self.counts = Counter(rewritten_csr_accesses=0, emulated_csr_accesses=0)

    def _patch(self, function: Function, node: Node, instruction: Instruction) -> None:
        taken = node.live_in | node.live_out | node.reads | node.writes | function.reserved
        needed = _scratch_needed(instruction)
        if CSR_NAMES.get(instruction.operands["c"]) not in KERNEL_CSRS:
            _require_emulated(node, instruction)
        elif not function.stays and SP not in (instruction.d, instruction.n) and len(dead_registers(taken)) >= needed:
            node.replace(Patch(partial(_listing, instruction, self._csrs, self._program.core.xlen // 8), needed))
        self.counts["rewritten_csr_accesses" if node.replacement else "emulated_csr_accesses"] += 1

    def __call__(self, program: Program) -> None:
        for function in program.all_functions():
            for node in function.nodes:
                if (instruction := node.instruction) and instruction.name.startswith("csrr"):
                    self._patch(function, node, instruction)
                elif instruction and instruction.name == "mret" and node.callee is not None:
                    raise RefusalError(node.address, "the kernel enters a lower mode", _OWN_MODES)


def closed_stores(program: RiscVProgram, opened: list[Range]) -> list[Range]:
    """The fixed addresses that the program stores to outside the `opened` ranges. Those stores will fault."""
    stores = (span for function in program.all_functions() for _, span in fixed_spans(function, program.frames))
    return without(stores, opened)
