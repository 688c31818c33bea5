"""Store hardening without a PMP: a range check before each store that is not provably harmless.

sw a1, 4(a0)      →       srai t6, a0, 20
sw a2, 8(a0)              addi t6, t6, -RAM >> 20
                          beqz t6, 1f
                          addi t6, a0, 4
                          addi t5, a0, 11
                          jal  t4, check_store
                      1:  sw   a1, 4(a0)
                          sw   a2, 8(a0)

In an inner loop the window's bounds are put in two registers beforehand, and the first three lines become two branches.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from casehard.isa.instruction import Access, Instruction
from casehard.isa.riscv.arithmetic import signed
from casehard.isa.riscv.items import add_constant
from casehard.isa.riscv.registers import FLOAT_NAMES, NAMES, SP
from casehard.model.errors import LEAVE_IT_OUT, RefusalError
from casehard.model.ranges import Range, align_down, covered
from casehard.planning.placement import LUI_STEP
from casehard.rewriter.frames import Frames
from casehard.rewriter.loops import simple_loops
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch
from casehard.rewriter.riscv.patches import dead_registers
from casehard.rewriter.values import Kind
from casehard.runtime.riscv import STORE_CHECK

_LOOK_AHEAD = 48
_SCRATCH = 4  # the registers that a check needs


def _needs_copy(node: Node, access: Access) -> bool:
    """Returns whether the base must be copied to be checked, since the verifier knows it as something else."""
    held = node.before.registers[access.base]
    return access.base == SP or (held is not None and held.proven and held.kind is not Kind.ENTRY)


@cache
def _aligned_block(bases: Range, wanted: Range, xlen: int) -> tuple[str, int, int] | None:
    """Returns a shift and an addend that give zero for a block of those bases which holds all that are wanted."""
    for shift in range(12, 32):
        start = align_down(wanted.start, 1 << shift)
        block = Range(start, start + (1 << shift))
        for name, upper in (("srli", start >> shift), ("srai", signed(start, xlen) >> shift)):
            if block.covers(wanted) and bases.covers(block) and -2048 < upper <= 2048:
                return name, shift, -upper
    return None


@dataclass(frozen=True)
class StoreChecks:
    frames: Frames
    writable: Sequence[Range]
    fast: Range  # the window that most stores go to
    used: Range  # the part of it that the firmware was linked for

    def _bases(self, offsets: Range) -> Range:
        """Returns the bases from which all these offsets stay in the fast window."""
        return Range(self.fast.start - min(0, offsets.start), self.fast.end - max(0, offsets.end - 1))

    def _bounds(self, offsets: Range) -> Range:
        """Returns those bases, less the last few of a large window, which saves an instruction."""
        bases = self._bases(offsets)
        return Range(bases.start, align_down(bases.end, LUI_STEP if bases.size > 16 * LUI_STEP else 1))

    def _fast_path(self, base: str, offsets: Range, scratch: str, hoisted: tuple[int, ...]) -> list[str]:
        if hoisted:
            return [f"bltu {base}, {NAMES[hoisted[0]]}, exact", f"bltu {base}, {NAMES[hoisted[1]]}, allowed", "exact:"]
        if block := _aligned_block(self._bases(offsets), self.used, self.frames.mask.bit_length()):
            name, shift, addend = block
            shifted = f"{name} {scratch}, {base}, {shift}"
            return [shifted, f"addi {scratch}, {scratch}, {addend}", f"beqz {scratch}, allowed"]
        bounds = self._bounds(offsets)
        lowest = [f"li {scratch}, {bounds.start}", f"bltu {base}, {scratch}, exact"]
        return [*lowest, f"li {scratch}, {bounds.end}", f"bltu {base}, {scratch}, allowed", "exact:"]

    def _check(self, base: str, offsets: Range, names: tuple[str, ...], hoisted: tuple[int, ...] = ()) -> list[str]:
        first, last, link, _ = names
        exact = [f"addi {first}, {base}, {offsets.start}", f"addi {last}, {base}, {min(offsets.end - 1, 2047)}"]
        if offsets.end > 2048:
            exact.append(f"addi {last}, {last}, {offsets.end - 2048}")
        return [
            *self._fast_path(base, offsets, first, hoisted),
            *exact,
            f"jal {link}, {STORE_CHECK}{'_'.join(names)}",
            "allowed:",
        ]

    def _in_place(self, base: int, offsets: Range, hoisted: tuple[int, ...], scratch: Scratch) -> str:
        return "\n".join(self._check(NAMES[base], offsets, scratch.names, hoisted))

    def _through_copy(self, instruction: Instruction, access: Access, scratch: Scratch) -> str:
        """Checks a copy of the address, and then stores through that."""
        copy, value = scratch.names[4], (FLOAT_NAMES if access.floating else NAMES)[access.registers[0]]
        if access.registers[0] == SP and not access.floating and scratch.sp_shift:
            raise RefusalError(0, "no register is free to check a store of sp", LEAVE_IT_OUT)
        lines = add_constant(copy, NAMES[access.base], access.offset + (scratch.sp_shift if access.base == SP else 0))
        lines += self._check(copy, Range(0, access.size), scratch.names[:4])
        if instruction.imm is not None:
            return "\n".join([*lines, f"{instruction.name} {value}, 0({copy})"])
        ordering = ("", ".rl", ".aq", ".aqrl")[instruction.operands["o"]]
        return "\n".join([*lines, f"{instruction.name}{ordering} {NAMES[instruction.d]}, {value}, ({copy})"])

    def _is_harmless(self, node: Node, access: Access) -> bool:
        where, depth = self.frames.address_of(access, node.before), self.frames.depth(node.before)
        if where is None or not where.proven:
            return False
        if where.kind is Kind.CONSTANT:
            return covered(Range(where.number, where.number + access.size), self.writable)
        return where.kind is Kind.STACK and depth is not None and -depth <= where.number <= -access.size

    def _needs_check(self, node: Node) -> Access | None:
        """Returns the node's access, if it is to be checked.

        A reservation is checked when it is taken, since little may run between `lr` and `sc`.
        """
        access = node.access
        return access if access and (access.store or access.exclusive) and not self._is_harmless(node, access) else None

    def _span_from(self, node: Node, access: Access, predecessors: dict[Node, list[Node]]) -> Range:
        """Returns the offsets of this store, and of those through the same base that are sure to follow."""
        span, later = Range(access.offset, access.offset + access.size), node
        for _ in range(_LOOK_AHEAD):
            if later.role is not Role.PLAIN or later.writes >> access.base & 1 or not later.next:
                break
            later = later.next
            if len(predecessors[later]) > 1:
                break
            if (other := self._needs_check(later)) and other.base == access.base:
                span = Range(min(span.start, other.offset), max(span.end, other.offset + other.size))
        return span

    def _hoist_bounds(self, function: Function, predecessors: dict[Node, list[Node]]) -> dict[Node, tuple[int, ...]]:
        """Returns, for the nodes of inner loops, the two registers that hold the lowest and highest base."""
        hoisted = dict[Node, tuple[int, ...]]()
        for loop in list(simple_loops(function, predecessors)):
            checked = [(node, access) for node in loop.body if (access := self._needs_check(node))]
            spans = [self._span_from(node, access, predecessors) for node, access in checked]
            free = dead_registers(loop.busy, many=True)
            if spans and len(free) >= _SCRATCH + 2 and not any(_needs_copy(*store) for store in checked):
                low, high = free[_SCRATCH : _SCRATCH + 2]
                bounds = self._bounds(Range(min(span.start for span in spans), max(span.end for span in spans)))
                loop.hoist(Patch(f"li {NAMES[low]}, {bounds.start}\nli {NAMES[high]}, {bounds.end}"))
                hoisted |= dict.fromkeys(loop.body, (low, high))
        return hoisted

    def harden(self, function: Function) -> int:
        """Puts a check before each store that needs one, and returns their number.

        What a check has shown holds until its base changes, a call is made, or paths meet.
        """
        predecessors, shown, count = function.predecessors(), dict[Node, dict[int, Range]](), 0
        hoisted = self._hoist_bounds(function, predecessors)
        for node in function.nodes:
            sources = predecessors[node] if node is not function.nodes[0] else []
            known = dict(shown.get(sources[0], {})) if len(sources) == 1 else {}
            access, instruction = self._needs_check(node), node.instruction
            span = access and Range(access.offset, access.offset + access.size)
            if access and span and instruction and not known.get(access.base, Range(0, 0)).covers(span):
                bounds = hoisted.get(node, ())
                keep = sum(1 << register for register in {*known, *bounds}) | node.reads
                if _needs_copy(node, access):
                    if access.store:
                        node.replace(Patch(partial(self._through_copy, instruction, access), scratch=5, keep=keep))
                else:
                    known[access.base] = self._span_from(node, access, predecessors)
                    check = partial(self._in_place, access.base, known[access.base], bounds)
                    node.insert_before(Patch(check, _SCRATCH, keep=keep))
                count += 1
            # Another pass's patch may spill a register, and the verifier then forgets what was shown of it.
            is_local = node.role in (Role.PLAIN, Role.BRANCH, Role.JUMP)
            if is_local and not node.suffix and (access or not node.edited):
                shown[node] = {base: span for base, span in known.items() if not node.writes >> base & 1}
        return count
