"""What added code may assume of a Cortex-M: its instructions, and whether an MPU confines the stores."""

from __future__ import annotations

from dataclasses import dataclass

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.thumb import sequences
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import STACK_LIMITS

# ARMv6-M is DDI 0419, A5; ARMv8-M Baseline is DDI 0553, C2.4, less what needs the Main Extension.
_WIDE_IN_V6M = frozenset({"bl", "mrs", "msr", "dsb", "dmb", "isb", "udf"})
_SPECIAL_IN_V6M = frozenset({0, 1, 2, 3, 5, 6, 7, 8, 9, 16, 20})
_BASELINE = ("cbz", "cbnz", "movw", "movt", "sdiv", "udiv", "clrex", "ldrex", "strex", "lda", "stl", "tt")
_PRIMASK_ONLY = 2
_SP_STEP, _LOW_STEP = 508, 255


def exists_in_armv6m(instruction: Instruction, baseline: bool = False) -> bool:
    """Whether ARMv6-M has the instruction or, with `baseline`, ARMv8-M Baseline."""
    name, special = instruction.name, instruction.operands.get("k", 0)
    if baseline and (name.startswith(_BASELINE) or instruction.flow is Flow.JUMP):
        return True
    if name in ("mrs", "msr"):
        sets_ge_bits = "apsr_g" in instruction.syntax or "nzcvqg" in instruction.syntax
        return not sets_ge_bits and (special in _SPECIAL_IN_V6M or (baseline and special in STACK_LIMITS))
    if instruction.size == 4:
        return name in _WIDE_IN_V6M
    return special == _PRIMASK_ONLY if name.startswith("cps") else name not in ("it", "cbz", "cbnz", "bxns", "blxns")


@dataclass(frozen=True)
class Core:
    is_armv6m: bool = False  # only ARMv6-M instructions
    checks: bool = False  # inline checks in place of the MPU
    stack_limits: bool = False  # it has MSPLIM and PSPLIM

    @staticmethod
    def of(arch: str, isolation: str) -> Core:
        return Core(arch == "armv6m", isolation == "checks", arch == "armv8m")

    def load_constant(self, destination: str, value: int) -> str:
        """The line that loads a constant. Keeps the flags. On ARMv6-M the destination is one of r0 to r7."""
        return f"ldr {destination}, ={value & WORD}" if self.is_armv6m else sequences.load_constant(destination, value)

    def add_constant(self, destination: str, source: str, amount: int) -> list[str]:
        """The lines that set `destination` to `source` plus a constant.

        On ARMv6-M, adding to one of r0 to r7 in place sets the flags. Nothing else does.
        """
        if not self.is_armv6m or not amount:
            return sequences.add_constant(destination, source, amount)
        if destination == source:
            step, suffix = (_SP_STEP, "") if source == "sp" else (_LOW_STEP, "s")
            pieces = (min(step, abs(amount) - done) for done in range(0, abs(amount), step))
            return [f"{'sub' if amount < 0 else 'add'}{suffix} {source}, {source}, #{piece}" for piece in pieces]
        if source == "sp" and 0 < amount <= 1020 and amount % 4 == 0:
            return [f"add {destination}, sp, #{amount}"]
        return [self.load_constant(destination, amount), f"add {destination}, {destination}, {source}"]
