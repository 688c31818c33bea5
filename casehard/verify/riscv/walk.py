"""Follows every path through a RISC-V function, and applies the rules on control flow."""

from __future__ import annotations

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.arithmetic import fold
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.machine import TRAP
from casehard.isa.riscv.registers import GP, LINKS, RA, SP, T0, T1, T2, ZERO
from casehard.model.ranges import Range
from casehard.runtime.listing import VIOLATIONS, Role
from casehard.runtime.riscv import store_check_registers
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.riscv.instruction_rules import RiscVRules
from casehard.verify.riscv.state import State
from casehard.verify.riscv.transfer import RiscVTransfer
from casehard.verify.state import ENTRY_SP, RETURN, constant, number
from casehard.verify.walker import ANY_FUNCTION, LONGEST_LEAF, MOST_CASES, Walker

_EVERYTHING = 0xFFFF_FFFF & ~(1 << ZERO | 1 << SP)
_LONGEST_MILLICODE = 256
_UNKNOWN = ("cm.", "sret", "mnret", "dret", "cbo.", "hlv", "hsv", "mop.")


class RiscVWalker(Walker[State]):
    KEEPABLE = 0xF << 28  # t3 to t6
    _transfer: RiscVTransfer

    def __init__(self, context: Context, core: Core, has_pmp: bool, gp: int) -> None:
        """Unless `gp` is zero, the boot stub and the dispatcher set the register to it."""
        transfer = RiscVTransfer(context.manifest.memory, core.xlen, has_pmp)
        super().__init__(context, transfer, RiscVRules(context, transfer))
        self._fetched: dict[int, Instruction | None] = {}
        self._open = () if has_pmp else tuple(context.facts.writable)
        self._core, self._gp = core, number(gp) if gp else None

    def _entry_state(self) -> State:
        state = State.at_entry(self._rules.slack_at_call, None if self._dispatched else RETURN, self._open)
        state.registers[GP] = self._gp
        return state

    def _merge(self, address: int, state: State) -> None:
        if state.privileged:
            self._report(rules.PRIVILEGED_STORES, address, "control can arrive here with MPRV off")
        super()._merge(address, state.copy())

    def _fetch(self, address: int) -> Instruction | None:
        if address not in self._fetched:
            found = decode(self._image.read(address, 4), self._core) if address % self._core.alignment == 0 else None
            self._fetched[address] = None if found is None or found.name.startswith(_UNKNOWN) else found
        return self._fetched[address]

    def _follow(self, address: int, state: State) -> None:
        """Walks straight on from an address. Millicode runs in line, so that its callers' states never meet in it."""
        in_millicode = 0
        while not self._strays(address) and self._image.read(address, 2) != TRAP:
            if (instruction := self._fetch(address)) is None:
                self._report(rules.UNKNOWN_CODE, address, "control reaches bytes that are no known instruction")
                return
            self._visit(address)
            self._keep_state(address, state)
            is_store = instruction.access is not None and instruction.access.store
            if state.privileged and not is_store and instruction.name != "csrrw":
                self._report(rules.PRIVILEGED_STORES, address, "only stores may run while MPRV is off")
                state.privileged = False
            following: int | None = address + instruction.size
            if instruction.flow in (Flow.NEXT, Flow.SYSTEM_CALL, Flow.TRAP):
                self._execute(address, instruction, state)
            elif self._enters_millicode(address, instruction) and not in_millicode:
                state.forget(instruction.d)
                state.registers[instruction.d] = number(address + instruction.size)
                state.table = state.trap_return = None
                following, in_millicode = address + (instruction.imm or 0), _LONGEST_MILLICODE
            else:
                following = self._control_transfer(address, instruction, state)
            if following is None:
                return
            address, in_millicode = following, max(0, in_millicode - 1)
            if address in self._states and not in_millicode:
                self._merge(address, state)
                return
        if state.privileged:
            self._report(rules.PRIVILEGED_STORES, address, "only stores may run while MPRV is off")

    def _enters_millicode(self, address: int, jump: Instruction) -> bool:
        is_routine = address + (jump.imm or 0) in self._facts.routines
        return jump.name == "jal" and jump.d not in (ZERO, RA, SP) and not is_routine

    def _lone_jump(self, start: int, end: int) -> int:
        """Returns where these bytes lead if they hold one jump, near or far, and nothing else. Otherwise -1."""
        first = self._fetch(start) if 0 < end - start <= 8 else None
        if first and first.flow in (Flow.JUMP, Flow.CALL) and start + first.size == end:
            return start + (first.imm or 0)
        jump = self._fetch(start + 4) if first and first.name == "auipc" and first.d != ZERO else None
        if first and jump and jump.name == "jalr" and jump.n == first.d and start + 4 + jump.size == end:
            base = fold(first, start, self._core.xlen, lambda _: None)
            return -1 if base is None else base + (jump.imm or 0) & self._transfer.mask
        return -1

    def _branch(self, address: int, branch: Instruction, state: State) -> int | None:
        """Follows a conditional branch, and returns where the walk goes straight on, if it does.

        A check that skips a jump to a violation goes straight on, and so keeps what it has shown.
        """
        target, after = address + (branch.imm or 0), address + branch.size
        if self._facts.role_at(self._lone_jump(after, target)) in VIOLATIONS:
            return target if self._transfer.assume(branch, True, state, state) else None
        if self._transfer.assume(branch, True, taken := state.copy(), state):
            self._go(address, target, taken)
        return after if self._transfer.assume(branch, False, state, state) else None

    def _control_transfer(self, address: int, instruction: Instruction, state: State) -> int | None:
        """Follows a branch, jump, call or return, and returns where the walk goes straight on, if it does."""
        table, trap_return, state.table, state.trap_return = state.table, state.trap_return, None, None
        target: int | None = address + (instruction.imm or 0)
        if instruction.flow is Flow.BRANCH:
            return self._branch(address, instruction, state)
        if instruction.name == "mret":
            self._trap_return(address, trap_return, state)
            return None
        if instruction.name == "jalr":
            base = constant(state.registers[instruction.n])
            target = None if base is None else base + (instruction.imm or 0) & self._transfer.mask & ~1
        if instruction.d != ZERO:
            return address + instruction.size if self._link(address, instruction, target, state) else None
        if target is not None:
            self._go(address, target, state)
        elif table and table[0] == instruction.n and table[1].size < 4 * MOST_CASES:
            self._switch(address, table[1].shifted(instruction.imm or 0), state)
        elif state.registers[instruction.n] == RETURN or instruction.n in LINKS:
            self._return(address, state, None if instruction.imm else instruction.n)
        else:
            self._unchecked_jump(address)
            self._return(address, state, RA, ANY_FUNCTION)
        return None

    def _check_gp(self, address: int, state: State) -> None:
        if self._gp is not None and state.registers[GP] != self._gp:
            self._report(rules.UNCONFINED_STORE, address, "gp does not hold the value that stores through it rely on")

    def _require_stack(self, address: int, state: State) -> None:
        """Reports code that goes on although a kernel may have given up its stack."""
        if state.may_have_left_stack:
            self._report(rules.UNTRUSTED_SP, address, "after a kernel has given up its stack, only a switch may follow")

    def _return(self, address: int, state: State, register: int | None, tail_callee: int | None = None) -> None:
        self._check_gp(address, state)
        self._require_stack(address, state)
        self._leave(address, state, None if register is None else state.registers[register], tail_callee)

    def _trap_return(self, address: int, target: int | None, state: State) -> None:
        """Follows an `mret`. Outside the dispatcher, that is a tail call that may lower the mode."""
        if self._transfer.has_pmp:
            self._report(rules.MODE_CHANGE, address, "an mret outside the dispatcher may leave machine mode")
        elif target is None:
            self._report(rules.UNDISPATCHED_HANDLER, address, "a trap ends without the dispatcher's comparison")
        elif self._image.read(address + 4, 2) != TRAP:
            self._report(rules.UNKNOWN_CODE, address, "in a lower mode this traps, and a handler could step over it")
        else:
            self._return(address, state, RA, target)
            self._enter(address, target)

    def _switch(self, address: int, slots: Range, state: State) -> None:
        """Follows a jump into a table of jumps."""
        for slot in range(slots.start & ~1, slots.end, 4):
            jump = self._fetch(slot)
            self._facts.table_targets.add(slot)
            if jump is not None and jump.flow is Flow.JUMP:
                self._facts.walked.add(slot)
                self._keep_state(slot, state)
                self._facts.table_targets.add(slot := slot + (jump.imm or 0))
            self._go(address, slot, state)

    def _go(self, source: int, target: int, state: State) -> None:
        """Follows a direct jump: to a routine, to another function, or within this one."""
        role = self._facts.role_at(target)
        if role in (Role.EXCEPTION_EXIT, Role.LONGJMP):
            self._require_stack(source, state)
        if role in (Role.TASK_SWITCH, Role.FIRST_TASK):
            if not state.has_left_stack:
                self._report(rules.UNDISPATCHED_HANDLER, source, "a context is resumed before the stack is given up")
        elif role is Role.CALL_CHECK:
            self._return(source, state, RA, ANY_FUNCTION)
        elif role is Role.EXCEPTION_EXIT:
            if not self._dispatched or state.restarted or state.sp != ENTRY_SP:
                self._report(rules.UNDISPATCHED_HANDLER, source, "only a handler with its entry sp may end a trap")
        elif role is Role.LONGJMP:
            self._check_gp(source, state)
        elif role in VIOLATIONS:
            return
        elif self._is_another_function(source, target) and self._can_tail_call(state):
            self._return(source, state, RA, target)
            self._enter(source, target)
        else:
            self._merge(target, state)

    def _link(self, address: int, instruction: Instruction, target: int | None, state: State) -> bool:
        """Follows a jump that links a register, and returns whether it comes back."""
        role, link, site = self._facts.role_at(target), instruction.d, address + instruction.size
        if role in VIOLATIONS:
            return False
        if role is Role.STORE_CHECK and (target, rules.ALTERED_ROUTINE) not in self._context.findings.broken:
            self._check_store(address, store_check_registers(self._facts.routines[target or 0].name), link, state)
        elif role is Role.ARGUMENT_CHECK and link == T0:
            state.clobber(1 << T0 | 1 << T1 | 1 << T2)
        elif role in (Role.TRAP_STACK, Role.STACK_DROP, Role.MAIN_STACK_DROP) and link == T0:
            self._leave_stack(address, role, state)
        elif role is Role.STACK_RESET and link == T2:
            self._require_stack(address, state)
            state.change_stack()
            state.clobber(1 << T0 | 1 << T1 | 1 << T2 | 3 << 28)
        elif link == RA or target is None:
            by_pointer = role is Role.CALL_CHECK
            self._call(address, site, link, None if by_pointer else target, by_pointer, state)
            return not self._never_returns(target) or site in self._facts.setjmp_sites
        elif link == SP:
            self._report(rules.UNTRUSTED_SP, address, "sp gets a value that is not proven to lie in this frame")
        else:  # millicode, which runs as a part of this function
            state.forget(link)
            state.registers[link] = number(site)
            self._merge(target, state)
            return False
        return True

    def _leave_stack(self, address: int, role: Role | None, state: State) -> None:
        """Steps over a routine by which a kernel moves to another stack, or gives its own up."""
        self._require_stack(address, state)
        if role is not Role.MAIN_STACK_DROP and (not self._dispatched or state.armed is not None):
            self._report(rules.UNTRUSTED_SP, address, "only a handler with no setjmp cookie may leave its stack so")
        if role is Role.TRAP_STACK:
            state.change_stack()
        else:
            state.has_left_stack = state.may_have_left_stack = True
        state.clobber(1 << T0 | 1 << T1 | 1 << T2 | 1 << 28)

    def _check_store(self, address: int, registers: list[int], link: int, state: State) -> None:
        if link != registers[2]:
            self._report(rules.UNPROTECTED_RETURN, address, "the routine goes back through another register")
        self._transfer.after_store_check(state, registers)

    def _call(self, address: int, site: int, link: int, target: int | None, is_checked: bool, state: State) -> None:
        self._rules.check_call(address, state)
        self._require_stack(address, state)
        self._check_gp(address, state)
        if not self._never_returns(target):
            self._facts.return_sites.add(site)
        clobbered = _EVERYTHING
        if target is not None:
            self._enter(address, target)
            clobbered = self._clobbered_by(target) & ~self._kept_by(target) | 1 << link
        elif not is_checked:
            self._report(rules.UNCHECKED_CALL, address, "an indirect call with no label check")
        if site in self._facts.setjmp_sites:
            clobbered = _EVERYTHING
            self._resume(address, site, state)
        self._transfer.after_call(state, clobbered)
        state.registers[GP] = self._gp

    def _clobbered_by(self, entry: int) -> int:
        """Returns the registers that a callee may change: all, unless it is short and calls nothing."""
        if entry not in self._clobbers:
            written, seen, pending = 0, set[int](), [entry]
            while pending and written != _EVERYTHING:
                seen.add(address := pending.pop())
                found = None if address in self._facts.routines else self._fetch(address)
                if found is None or len(seen) > LONGEST_LEAF:
                    written = _EVERYTHING
                elif found.flow in (Flow.NEXT, Flow.JUMP, Flow.BRANCH):
                    written |= found.writes & _EVERYTHING
                    if found.flow is not Flow.JUMP:
                        pending += {address + found.size} - seen
                    if found.flow is not Flow.NEXT:
                        pending += {address + (found.imm or 0)} - seen
                elif (found.name, found.d, found.n, found.imm) != ("jalr", ZERO, RA, 0) or written >> RA & 1:
                    written = _EVERYTHING
            self._clobbers[entry] = _EVERYTHING if written >> RA & 1 else written
        return self._clobbers[entry]
