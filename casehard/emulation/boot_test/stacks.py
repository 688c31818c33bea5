"""Which stacks the original used, and how deep, from samples of sp."""

from __future__ import annotations

from casehard.emulation.boot_test.control_flow import ControlFlow
from casehard.emulation.boot_test.machine import Machine
from casehard.isa.instruction import Instruction
from casehard.isa.riscv import registers as riscv
from casehard.isa.thumb import registers as thumb
from casehard.model.memory import BANK
from casehard.model.ranges import Range

_USUAL_FRAME, _MOST_STACKS = 256, 128


class Stacks:
    """Tells a deeper frame from a change of stacks, and keeps the extent of each stack."""

    def __init__(self, machine: Machine, flow: ControlFlow) -> None:
        self._machine, self._cpu, self._flow = machine, machine.cpu, flow
        self.has_switched = False  # whether the firmware may have changed stacks by now
        self._stacks: list[list[int]] = []  # the lowest and the highest sp of each
        self._unscanned: set[int] = set()  # the ends of blocks that have run since `_may_have_switched` last looked

    def sample(self, block_end: int) -> None:
        """Notes sp, behind the block with this end.

        A lower sp deepens the stack above it, unless it lies far and the firmware may have changed stacks.
        """
        if self._stacks and block_end:
            self._unscanned.add(block_end)
        sp = self._cpu.get(self._machine.sp_register)
        if any(low <= sp <= high for low, high in self._stacks) or sp - 1 not in self._cpu:
            return
        above = min((stack for stack in self._stacks if stack[0] > sp), default=None)
        depth = above[0] - sp if above else BANK
        if above and (depth <= _USUAL_FRAME or (depth < BANK and not self._may_have_switched())):
            above[0] = sp
        elif len(self._stacks) < _MOST_STACKS:
            self._stacks.append([sp, sp])

    def _may_have_switched(self) -> bool:
        """Whether any instruction so far may have changed stacks. Decoding is slow, so it waits until this is asked."""
        ends, self._unscanned = self._unscanned, set()
        instructions = (instruction for end in ends for instruction in self._flow.instructions(end))
        self.has_switched = self.has_switched or any(map(self._loads_sp, instructions))
        return self.has_switched

    def _loads_sp(self, instruction: Instruction) -> bool:
        """Whether it gives sp a value that comes neither from sp nor from the frame pointer."""
        if instruction.name == "msr":
            return instruction.operands["k"] in (thumb.MSP, thumb.PSP)
        sp, frame_pointer = (thumb.SP, 7) if self._machine.code_bit else (riscv.SP, riscv.SAVED[0])
        is_popped = instruction.access is not None and sp in instruction.access.registers
        is_derived = instruction.reads & (1 << sp | 1 << frame_pointer) and not instruction.name.startswith("csr")
        return bool(instruction.writes >> sp & 1) and (is_popped or not is_derived)

    def extents(self) -> list[Range]:
        """The main stack, even if nothing was pushed on it, and then each other one that was used."""
        main = [Range(min(low, high - 4), high) for low, high in self._stacks[:1]]
        return main + [Range(low, high) for low, high in self._stacks[1:] if low < high]
