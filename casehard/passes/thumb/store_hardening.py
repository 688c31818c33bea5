"""Store hardening: every store that is not provably harmless becomes an unprivileged one.

str  r1, [r0, #8]      →    strt r1, [r0, #8]
strb r1, [r0, r2]      →    add  ip, r0, r2
                            strbt r1, [ip]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from casehard.isa.instruction import NO_REGISTER, Access, Instruction, bits
from casehard.isa.thumb import system
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.encode import render
from casehard.isa.thumb.registers import NAMES, SP
from casehard.isa.thumb.sequences import add_constant, load_constant
from casehard.model.errors import LEAVE_IT_OUT, RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range, merged
from casehard.passes.thumb.protected_stores import check_indirect, set_vector_table
from casehard.passes.thumb.store_peepholes import fold_offset
from casehard.planning.thumb.stores import refuse_fixed
from casehard.rewriter.program import Function, Node, Patch, Program, Scratch
from casehard.rewriter.thumb.transfer import address_of, depth
from casehard.rewriter.values import Kind, Value

_SUFFIX = {1: "b", 2: "h", 4: ""}
_LARGEST_OFFSET = 255
_SYSTICK_AND_NVIC = Range(0xE000_E000, 0xE000_E600)


def _add(destination: str, source: str, amount: int, scratch: Scratch) -> list[str]:
    """Returns lines that add a constant, in the 16-bit form that sets the flags if they are free."""
    if scratch.flags_free and destination == source and destination in NAMES[:8] and 0 < abs(amount) < 256:
        return [f"{'adds' if amount > 0 else 'subs'} {destination}, {source}, #{abs(amount)}"]
    return add_constant(destination, source, amount)


@dataclass(frozen=True)
class _Rewrite:
    """One store, taken apart into its address, its single stores and its write-back."""

    node: Node
    instruction: Instruction
    access: Access
    windows: Sequence[Range] = ()  # system registers that it may write with privilege

    @property
    def _moves_first(self) -> bool:
        """Whether the write-back can come before the stores, which then need no offset."""
        access = self.access
        stores_base = not access.floating and access.base in access.registers
        return access.writeback == access.offset != 0 and not stores_base

    @property
    def _needs_address(self) -> bool:
        """Whether the address must be worked out in a register, as `strt` cannot express it."""
        access = self.access
        in_reach = 0 <= access.offset <= _LARGEST_OFFSET - access.size - (8 if access.base == SP else 0) + access.width
        return bool(self.windows) or access.index != NO_REGISTER or not (in_reach or self._moves_first)

    @property
    def _needs_value(self) -> bool:
        return self.access.floating or SP in self.access.registers

    @property
    def _dying(self) -> list[int]:
        """Address registers that nothing needs afterwards."""
        stored = 0 if self.access.floating else sum({1 << register for register in self.access.registers})
        return [] if self.access.writeback else bits(self.node.reads & ~self.node.live_out & ~stored & 0x5FFF)

    def patch(self) -> Patch:
        scratch = sum([self._needs_address and not self._dying, self._needs_value or bool(self.windows)])
        moves_sp = self.access.base == SP and self.access.writeback != 0
        return Patch(self._listing, scratch, sets_flags=bool(self.windows), moves_sp=moves_sp)

    def _singles(self, base: str, offset: int, value: str, scratch: Scratch, privileged: bool) -> Iterator[str]:
        access = self.access
        for position, register in enumerate(access.registers):
            if access.floating:
                yield f"vmov {value}, s{register}"
            elif register == SP:
                yield from add_constant(value, "sp", scratch.sp_shift)
            source = value if access.floating or register == SP else NAMES[register]
            yield f"str{_SUFFIX[access.width]}{'' if privileged else 't'} {source}, [{base}, #{offset + 4 * position}]"

    def _listing(self, scratch: Scratch) -> str:
        access, names, lines = self.access, list(scratch.names), []
        own_base = base = NAMES[access.base]
        offset, writeback = access.offset + (scratch.sp_shift if access.base == SP else 0), access.writeback
        if self._needs_address:
            base = NAMES[self._dying[0]] if self._dying else names.pop()
            if access.index == NO_REGISTER:
                lines += _add(base, own_base, offset, scratch)
            else:
                index = NAMES[access.index] + (f", lsl #{access.shift}" if access.shift else "")
                short = scratch.flags_free and not access.shift and {base, own_base, index} <= set(NAMES[:8])
                lines += [
                    f"{'adds' if short else 'add'} {base}, {own_base}, {index}",
                    *add_constant(base, base, offset),
                ]
            offset = 0
        elif self._moves_first:
            lines += _add(base, base, writeback, scratch)
            offset = writeback = 0
        value = names.pop() if names else ""
        for number, window in enumerate(self.windows):  # in ascending order
            lines += [load_constant(value, window.start), f"cmp {base}, {value}", "blo elsewhere"]
            lines += [load_constant(value, window.end - access.size), f"cmp {base}, {value}", f"bhi above_{number}"]
            lines += [*self._singles(base, 0, value, scratch, privileged=True), "b stored", f"above_{number}:"]
        lines += ["elsewhere:"] if self.windows else []
        lines += [*self._singles(base, offset, value, scratch, privileged=False), "stored:"]
        if self.instruction.name.startswith("stl"):  # a release orders what came before, and a later acquire
            lines = ["dmb #15", *lines, "dmb #15"]
        if self.node.live_out >> access.base & 1:
            lines += _add(own_base, own_base, writeback, scratch)
        return "\n".join(lines)


def _probe_exclusive(node: Node, instruction: Instruction, access: Access) -> None:
    """Puts an unprivileged load before a `strex`, which has no unprivileged form. It faults just as well.

    strex r2, r1, [r0]      →    ldrt  r2, [r0]
                                 strex r2, r1, [r0]
    """
    base, status = NAMES[access.base], NAMES[instruction.d]
    probe = f"ldr{_SUFFIX[access.size]}t {status}, [{base}, #{{}}]"
    if access.offset <= _LARGEST_OFFSET:
        node.replace(Patch(f"{probe.format(access.offset)}\n{render(instruction)}"))
    elif access.base in (SP, *access.registers):
        raise RefusalError(node.address, "an exclusive store cannot be checked here", LEAVE_IT_OUT)
    else:
        there, back = add_constant(base, base, access.offset), add_constant(base, base, -access.offset)
        node.replace(Patch("\n".join([*there, probe.format(0), render(instruction, i=0), *back])))


def drop_privilege(node: Node, instruction: Instruction, access: Access, windows: Sequence[Range] = ()) -> None:
    """Rewrites one store, wherever it goes. It keeps its privilege only for the system registers in `windows`."""
    if access.exclusive:
        _probe_exclusive(node, instruction, access)
    else:
        node.replace(_Rewrite(node, instruction, access, windows).patch())


def in_own_frame(node: Node, access: Access, address: Value | None) -> bool:
    """Returns whether the store provably stays between sp and the entry sp."""
    lowest = depth(node.after) if access.base == SP and access.writeback < 0 else depth(node.before)
    if lowest is None:
        return access.base == SP and access.writeback < 0
    is_on_stack = address is not None and address.kind is Kind.STACK and address.proven
    return address is not None and is_on_stack and -lowest <= address.number <= -access.size


def harden_stores(
    program: Program, function: Function, memory: MemoryMap, writable: Sequence[Range], enables: Range, is_shared: bool
) -> int:
    """Rewrites the stores that are not provably harmless, and returns their number.

    `enables` is the open part of NVIC_ISER. Code that `is_shared` may be reached with other values.
    """
    count, sources, registers = 0, function.predecessors(), merged([*system.OPEN_REGISTERS, enables])
    check_indirect(program, function, memory, writable)
    for node, instruction, access in function.stores():
        address, windows = address_of(access, node.before), list[Range]()
        if node.replacement or in_own_frame(node, access, address):
            continue
        if address is not None and address.kind is Kind.CONSTANT:
            span = Range(address.number, address.number + access.size)
            is_register = any(window.covers(span) for window in registers)
            if is_register or any(allowed.covers(span) for allowed in writable):
                if address.proven:
                    continue
                windows = [span] if is_register else []
            elif span.start == system.VTOR:
                set_vector_table(program, function, node, access, Core())
                continue
            else:
                refuse_fixed(node, span, program, memory)
        elif address is not None and address.kind is Kind.NEAR:
            near = _windows_near(address.number + (access.offset if access.index == NO_REGISTER else 0), enables)
            windows = [window for window in near if window.size >= access.size]
        count += 1
        if access.exclusive or windows or is_shared or not fold_offset(node, sources):
            drop_privilege(node, instruction, access, windows)
    return count


def _windows_near(hint: int, enables: Range) -> list[Range]:
    """Returns the system registers that an indexed store probably writes.

    A wrong guess costs only time: the fault filter makes the store instead. Drivers count from the start of the NVIC
    to any of its arrays, so there all that follow are likely.
    """
    windows = merged([*system.INDEXED_REGISTERS, enables])
    if hint in _SYSTICK_AND_NVIC:
        return [window for window in windows if hint < window.end <= _SYSTICK_AND_NVIC.end]
    return [window for window in windows if window.start - 4 <= hint < window.end][:1]
