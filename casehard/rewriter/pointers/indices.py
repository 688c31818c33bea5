"""The arithmetic and the comparisons by which compilers index a table, on Thumb and on RISC-V."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from casehard.isa.instruction import Instruction
from casehard.isa.riscv.registers import ZERO
from casehard.isa.thumb.registers import EQ, FLAGS, HI, HS, LO, LS, NE
from casehard.rewriter.graphs import single_path_back
from casehard.rewriter.pointers.numbers import ANY, Extent, Numbers, just
from casehard.rewriter.program import Node, Role

_COMPARISON_TO_BRANCH = 4  # instructions
_SHIFTED_ADDITIONS = {"sh1add": 2, "sh2add": 4, "sh3add": 8}


def result_of(instruction: Instruction, held: Callable[[int], Numbers], mask: int) -> Numbers | None:
    """Returns the numbers that an instruction may compute from those that its registers hold, if it can be told."""
    name, imm = instruction.name, instruction.imm
    first, second = held(instruction.n), held(instruction.m) if imm is None else just(imm)
    if name in ("add", "addi", "addw", "and", "andi") and (shift := instruction.operands.get("s", 0)):
        if shift & 3 or name != "add" or second.is_address:  # anything but `add d, n, index, lsl #k`
            return None
        second = second.times(1 << (shift >> 2))
    if name in ("add", "addi") or (name == "addw" and imm is not None):
        return None if first.is_address and second.is_address else first.plus(second)
    if name in ("sub", "subw") and imm is not None:
        return first.plus(just(-imm))
    if name in _SHIFTED_ADDITIONS and not first.is_address:
        return second.plus(first.times(_SHIFTED_ADDITIONS[name]))
    if name in ("and", "andi"):
        masks = [operand.low for operand in (first, second) if not operand.step and operand.low > 0]
        return Numbers(0, masks[0], masks[0] & -masks[0]) if masks else None
    if name == "ubfx":
        return Numbers(0, (1 << instruction.operands["k"]) - 1, 1)
    if imm is None:
        return None
    shifted = held(instruction.m) if name in ("lsl", "lsr") else first
    if name in ("lsl", "slli") and not shifted.is_address:
        return shifted.times(1 << imm)
    if name in ("lsr", "srli"):
        known_zeros = shifted.step & -shifted.step if shifted.low == 0 else 1
        return Numbers(0, mask >> imm, max(1, known_zeros >> imm))
    return None


def tidied(numbers: Numbers, mask: int) -> Numbers:
    """Returns what is left of a result once wrapping round is allowed for."""
    if numbers.is_address or (numbers.extent is not Extent.INDEXED and 0 <= numbers.low <= numbers.high <= mask):
        return numbers
    if numbers.low or numbers.high:  # an offset from a pointer that is not known
        return ANY
    return numbers if numbers.step <= mask else ANY


class Condition(NamedTuple):
    """What a branch shows of a register, on the way that `is_taken` names."""

    register: int
    highest: int | None  # None says only that it is not zero
    is_taken: bool


def _thumb_condition(node: Node, predecessors: Mapping[Node, Sequence[Node]]) -> Condition | None:
    condition = node.instruction.operands.get("c") if node.instruction else node.condition
    written = 0
    for earlier in islice(single_path_back(node, predecessors), _COMPARISON_TO_BRANCH):
        found = earlier.instruction
        if found and found.name == "cmp" and found.imm is not None and not written & (FLAGS | 1 << found.n):
            if condition in (HI, LS, HS, LO):
                return Condition(found.n, found.imm if condition in (HI, LS) else found.imm - 1, condition in (LS, LO))
            return Condition(found.n, None, condition == NE) if condition in (EQ, NE) and not found.imm else None
        if earlier.role is not Role.PLAIN:
            return None
        written |= earlier.writes
    return None


def condition_at(node: Node, predecessors: Mapping[Node, Sequence[Node]]) -> Condition | None:
    """Returns how a branch bounds an index, or finds the null pointer that ends a table."""
    branch = node.instruction
    if branch is None or branch.name == "b":
        return _thumb_condition(node, predecessors)
    if branch.name in ("cbz", "cbnz") or (branch.name in ("beq", "bne") and branch.m == ZERO):
        return Condition(branch.n, None, branch.name in ("cbnz", "bne"))
    if branch.name not in ("bltu", "bgeu"):
        return None
    if (limit := node.before.constant(branch.m)) is not None:
        return Condition(branch.n, limit - 1, branch.name == "bltu")
    if (limit := node.before.constant(branch.n)) is not None:
        return Condition(branch.m, limit, branch.name == "bgeu")
    return None
