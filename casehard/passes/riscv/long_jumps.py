"""The RISC-V listings for `setjmp` and `longjmp`. `passes/long_jumps.py` decides where they go.

jal setjmp          →    li   t6, COOKIE
                         lui  t5, DISTANCE
                         add  t5, t5, sp
                         sw   t6, SLOT(t5)
                         jal  setjmp

lw  sp, 52(a0)      →    lw   t1, 52(a0)        in `longjmp`
ret                      j    resume
"""

from __future__ import annotations

from casehard.isa.instruction import Instruction
from casehard.isa.riscv.registers import NAMES, T1
from casehard.passes.long_jumps import LongJumps, no_long_jump
from casehard.passes.riscv.shadow_stack import Shadow
from casehard.passes.riscv.stack_pointer import new_sp_into
from casehard.rewriter.program import Node, Patch, Scratch


class RiscVLongJumps(LongJumps):
    sp_carrier = T1

    def __init__(self, shadow: Shadow) -> None:
        self._shadow, self.frames = shadow, shadow.frames

    def cookie(self, number: int) -> int:
        return 2 * number + 1

    def write_cookie(self, cookie: int, offset: int) -> Patch:
        return self._shadow.write_slot(offset, lambda scratch: [f"li {scratch.names[0]}, {cookie}"])

    def add_to_cookie(self, bit: int, offset: int) -> Patch:
        def with_bit(scratch: Scratch) -> list[str]:
            cookie, spare = scratch.names[:2]
            load = self._shadow.load(cookie, offset + scratch.sp_shift)
            return [*load, f"li {spare}, {bit}", f"or {cookie}, {cookie}, {spare}"]

        return self._shadow.write_slot(offset, with_bit)

    def divert_new_sp(self, node: Node, instruction: Instruction) -> Patch | None:
        return None if node.live_out >> T1 & 1 else Patch(new_sp_into(node, instruction, "t1"))

    def disturbs_carrier(self, node: Node) -> bool:
        return bool((node.reads | node.writes) >> T1 & 1)

    def go_to_resume(self, jump: Node) -> Patch:
        if jump.instruction and jump.instruction.imm:
            raise no_long_jump(jump)
        return Patch(f"mv ra, {NAMES[jump.register]}\nj resume")
