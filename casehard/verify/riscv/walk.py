"""The rules on control flow, for RISC-V."""

from __future__ import annotations

from casehard.isa.instruction import Flow, Instruction, bits
from casehard.isa.riscv.arithmetic import fold
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.machine import TRAP
from casehard.isa.riscv.registers import GP, LINKS, RA, SP, T0, T1, T2, ZERO
from casehard.model.privileged import ROUTINE as ARGUMENT_CHECK
from casehard.model.ranges import Range
from casehard.runtime.riscv import STORE_CHECK, store_check_registers
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.frames import ENTRY_SP, RETURN, Kind, constant, number, offset_of
from casehard.verify.riscv.machine import Machine
from casehard.verify.riscv.state import State
from casehard.verify.walker import ANY_FUNCTION, BaseWalker

_EVERYTHING = 0xFFFF_FFFF & ~(1 << ZERO | 1 << SP)
_LONGEST_LEAF = 64
_LONGEST_MILLICODE = 256
_MOST_CASES = 1 << 16
_UNKNOWN = ("cm.", "sret", "mnret", "dret", "cbo.", "hlv", "hsv", "mop.")


class Walker(BaseWalker[State, Machine]):
    KEEPABLE = 0xF << 28  # t3 to t6

    def __init__(self, context: Context, core: Core, confined: bool, gp: int) -> None:
        """Unless `gp` is zero, the boot stub and the dispatcher set the register to it."""
        super().__init__(context, Machine(context, core.xlen, confined))
        self._fetched: dict[int, Instruction | None] = {}
        self._open = () if confined else tuple(context.facts.writable)
        self._core, self._confined, self._gp = core, confined, number(gp) if gp else None

    def _entry_state(self) -> State:
        state = State.at_entry(self._machine.slack_at_call, None if self._dispatched else RETURN, self._open)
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
        """Millicode runs in line, so that its callers' states never meet in it."""
        in_millicode = 0
        while not self._strays(address) and self._image.read(address, 2) != TRAP:
            if (instruction := self._fetch(address)) is None:
                self._report(rules.UNKNOWN_CODE, address, "control reaches bytes that are no known instruction")
                return
            self._visit(address)
            is_store = instruction.access is not None and instruction.access.store
            if state.privileged and not is_store and instruction.name != "csrrw":
                self._report(rules.PRIVILEGED_STORES, address, "only stores may run while MPRV is off")
                state.privileged = False
            following: int | None = address + instruction.size
            if instruction.flow in (Flow.NEXT, Flow.SYSTEM_CALL, Flow.TRAP):
                self._machine.execute(address, instruction, state)
            elif self._enters_millicode(address, instruction) and not in_millicode:
                state.forget(instruction.d)
                state.registers[instruction.d] = number(address + instruction.size)
                state.table = state.trap_return = None
                following, in_millicode = address + (instruction.imm or 0), _LONGEST_MILLICODE
            else:
                following = self._transfer(address, instruction, state)
            if following is None:
                return
            address, in_millicode = following, max(0, in_millicode - 1)
            if address in self._states and not in_millicode:
                self._merge(address, state)
                return
        if state.privileged:
            self._report(rules.PRIVILEGED_STORES, address, "only stores may run while MPRV is off")

    def _enters_millicode(self, address: int, jump: Instruction) -> bool:
        is_routine = address + (jump.imm or 0) in self._context.facts.routines
        return jump.name == "jal" and jump.d not in (ZERO, RA, SP) and not is_routine

    def _lone_jump(self, start: int, end: int) -> int:
        """Where these bytes lead if they hold one jump, near or far, and nothing else. Otherwise -1."""
        first = self._fetch(start) if 0 < end - start <= 8 else None
        if first and first.flow in (Flow.JUMP, Flow.CALL) and start + first.size == end:
            return start + (first.imm or 0)
        jump = self._fetch(start + 4) if first and first.name == "auipc" and first.d != ZERO else None
        if first and jump and jump.name == "jalr" and jump.n == first.d and start + 4 + jump.size == end:
            base = fold(first, start, self._core.xlen, lambda _: None)
            return -1 if base is None else base + (jump.imm or 0) & self._machine.mask
        return -1

    def _branch(self, address: int, branch: Instruction, state: State) -> int | None:
        """A check that skips a jump to a violation goes straight on, and keeps what it has shown."""
        target, after = address + (branch.imm or 0), address + branch.size
        routine = self._context.facts.routines.get(self._lone_jump(after, target))
        if routine and routine.name.startswith("violation"):
            return target if self._assume(branch, True, state, state) else None
        if self._assume(branch, True, taken := state.copy(), state):
            self._go(address, target, taken)
        return after if self._assume(branch, False, state, state) else None

    def _transfer(self, address: int, instruction: Instruction, state: State) -> int | None:
        """Returns where the walk goes straight on, if it does."""
        table, trap_return, state.table, state.trap_return = state.table, state.trap_return, None, None
        target: int | None = address + (instruction.imm or 0)
        if instruction.flow is Flow.BRANCH:
            return self._branch(address, instruction, state)
        if instruction.name == "mret":
            self._trap_return(address, trap_return, state)
            return None
        if instruction.name == "jalr":
            base = constant(state.registers[instruction.n])
            target = None if base is None else base + (instruction.imm or 0) & self._machine.mask & ~1
        if instruction.d != ZERO:
            return address + instruction.size if self._link(address, instruction, target, state) else None
        if target is not None:
            self._go(address, target, state)
        elif table and table[0] == instruction.n and table[1].size < 4 * _MOST_CASES:
            self._switch(address, table[1].shifted(instruction.imm or 0), state)
        elif state.registers[instruction.n] == RETURN or instruction.n in LINKS:
            self._return(address, state, None if instruction.imm else instruction.n)
        else:
            self._unchecked_jump(address)
            self._return(address, state, RA, ANY_FUNCTION)
        return None

    def _assume(self, branch: Instruction, taken: bool, state: State, before: State) -> bool:
        """Returns whether the branch can go that way."""
        mask = self._machine.mask
        if branch.name in ("bltu", "bgeu"):
            is_below = taken == (branch.name == "bltu")
            first, second = (branch.n, branch.m) if is_below else (branch.m, branch.n)
            return state.assume_below(first, second, not is_below, self._stack_start, mask)
        if branch.m == ZERO and branch.name == ("beq" if taken else "bne") and branch.n in before.derived:
            return state.assume_zero(before.derived[branch.n], mask)
        return True

    def _check_gp(self, address: int, state: State) -> None:
        if self._gp is not None and state.registers[GP] != self._gp:
            self._report(rules.UNCONFINED_STORE, address, "gp does not hold the value that stores through it rely on")

    def _require_stack(self, address: int, state: State) -> None:
        if True in state.dropped:
            self._report(rules.UNTRUSTED_SP, address, "after a kernel has given up its stack, only a switch may follow")

    def _return(self, address: int, state: State, register: int | None, heir: int | None = None) -> None:
        self._check_gp(address, state)
        self._require_stack(address, state)
        self._leave(address, state, None if register is None else state.registers[register], heir)

    def _trap_return(self, address: int, target: int | None, state: State) -> None:
        """Outside the dispatcher, an `mret` is a tail call that may lower the mode."""
        if self._confined:
            self._report(rules.MODE_CHANGE, address, "an mret outside the dispatcher may leave machine mode")
        elif target is None:
            self._report(rules.UNDISPATCHED_HANDLER, address, "a trap ends without the dispatcher's comparison")
        elif self._image.read(address + 4, 2) != TRAP:
            self._report(rules.UNKNOWN_CODE, address, "in a lower mode this traps, and a handler could step over it")
        else:
            self._return(address, state, RA, target)
            self._pass_on(address, target)

    def _switch(self, address: int, slots: Range, state: State) -> None:
        for slot in range(slots.start & ~1, slots.end, 4):
            jump = self._fetch(slot)
            self._context.facts.table_targets.add(slot)
            if jump is not None and jump.flow is Flow.JUMP:
                self._context.facts.walked.add(slot)
                self._context.facts.table_targets.add(slot := slot + (jump.imm or 0))
            self._go(address, slot, state)

    def _go(self, source: int, target: int, state: State) -> None:
        routine = self._context.facts.routines.get(target)
        name = routine.name if routine else ""
        if name in ("leave", "resume"):
            self._require_stack(source, state)
        if name in ("switch", "start"):
            if state.dropped != {True}:
                self._report(rules.UNDISPATCHED_HANDLER, source, "a context is resumed before the stack is given up")
        elif name == "check":
            self._return(source, state, RA, ANY_FUNCTION)
        elif name == "leave":
            if not self._dispatched or state.restarted or state.registers[SP] != ENTRY_SP:
                self._report(rules.UNDISPATCHED_HANDLER, source, "only a handler with its entry sp may end a trap")
        elif name == "resume":
            self._check_gp(source, state)
        elif name.startswith("violation"):
            return
        elif self._is_another_function(source, target) and self._can_hand_over(state):
            self._return(source, state, RA, target)
            self._pass_on(source, target)
        else:
            self._merge(target, state)

    def _link(self, address: int, instruction: Instruction, target: int | None, state: State) -> bool:
        routine = self._context.facts.routines.get(-1 if target is None else target)
        name, link, site = routine.name if routine else "", instruction.d, address + instruction.size
        if name.startswith("violation"):
            return False
        if (
            name.startswith(STORE_CHECK)
            and routine
            and (routine.address, rules.ALTERED_ROUTINE) not in self._context.findings.broken
        ):
            self._check_store(address, store_check_registers(name), link, state)
        elif name.startswith(ARGUMENT_CHECK) and link == T0:
            self._clobber(state, 1 << T0 | 1 << T1 | 1 << T2)
        elif name in ("trap_stack", "drop_stack", "leave_main") and link == T0:
            self._leave_stack(address, name, state)
        elif name == "restart" and link == T2:
            self._require_stack(address, state)
            state.restart()
            state.checked, state.ranges, state.derived = {}, {}, {}
            self._clobber(state, 1 << 5 | 1 << T1 | 1 << T2 | 3 << 28)
        elif link == RA or target is None:
            self._call(address, site, link, None if name == "check" else target, name == "check", state)
            return not self._stays_away(target) or site in self._context.facts.setjmp_sites
        elif link == SP:
            self._report(rules.UNTRUSTED_SP, address, "sp gets a value that is not proven to lie in this frame")
        else:  # millicode, which runs as a part of this function
            state.forget(link)
            state.registers[link] = number(site)
            self._merge(target, state)
            return False
        return True

    def _leave_stack(self, address: int, routine: str, state: State) -> None:
        self._require_stack(address, state)
        if routine != "leave_main" and (not self._dispatched or state.armed is not None):
            self._report(rules.UNTRUSTED_SP, address, "only a handler with no setjmp token may leave its stack so")
        if routine == "trap_stack":
            state.restart()
            state.checked, state.ranges, state.derived = {}, {}, {}
        else:
            state.dropped = frozenset({True})
        self._clobber(state, 1 << T0 | 1 << T1 | 1 << T2 | 1 << 28)

    def _check_store(self, address: int, registers: list[int], link: int, state: State) -> None:
        first, last = (state.derived.get(register) for register in registers[:2])
        if link != registers[2]:
            self._report(rules.UNPROTECTED_RETURN, address, "the routine goes back through another register")
        plan = self._context.manifest.memory.tasks
        changed = registers if plan and plan.isolated else registers[2:]
        self._clobber(state, sum(1 << register for register in changed))
        if not first or not last or first.source != last.source or first.shift or last.shift:
            return
        if first.source not in changed and 0 <= last.addend - first.addend < 1 << 16:
            state.checked[first.source] = Range(first.addend, last.addend + 1)

    def _clobber(self, state: State, registers: int) -> None:
        for register in bits(registers):
            state.forget(register)

    def _call(self, address: int, site: int, link: int, target: int | None, is_checked: bool, state: State) -> None:
        self._machine.check_call(address, state)
        self._require_stack(address, state)
        self._check_gp(address, state)
        self._context.facts.return_sites.update([site] * (not self._stays_away(target)))
        clobbered = _EVERYTHING
        if target is not None:
            self._pass_on(address, target)
            clobbered = self._clobbered_by(target) & ~self._kept_by(target) | 1 << link
        elif not is_checked:
            self._report(rules.UNCHECKED_CALL, address, "an indirect call with no label check")
        if site in self._context.facts.setjmp_sites:
            clobbered = _EVERYTHING
            self._resume(address, site, state)
        sp, state.derived = state.registers[SP], {}
        state.registers = [
            None if clobbered >> register & 1 else value for register, value in enumerate(state.registers)
        ]
        state.checked, state.zeros, state.ranges = {}, {}, {}
        state.registers[GP] = self._gp
        if (offset := offset_of(sp, Kind.STACK)) is not None:
            state.forget_shadow_below(offset)

    def _clobbered_by(self, entry: int) -> int:
        """A short function that calls nothing keeps the registers that it never writes."""
        if entry not in self._clobbers:
            written, seen, pending = 0, set[int](), [entry]
            while pending and written != _EVERYTHING:
                seen.add(address := pending.pop())
                found = None if address in self._context.facts.routines else self._fetch(address)
                if found is None or len(seen) > _LONGEST_LEAF:
                    written = _EVERYTHING
                elif found.flow in (Flow.NEXT, Flow.JUMP, Flow.BRANCH):
                    written |= found.writes & _EVERYTHING
                    followers = [address + found.size] * (found.flow is not Flow.JUMP)
                    followers += [address + (found.imm or 0)] * (found.flow is not Flow.NEXT)
                    pending += [follower for follower in followers if follower not in seen]
                elif (found.name, found.d, found.n, found.imm) != ("jalr", ZERO, RA, 0) or written >> RA & 1:
                    written = _EVERYTHING
            self._clobbers[entry] = _EVERYTHING if written >> RA & 1 else written
        return self._clobbers[entry]
