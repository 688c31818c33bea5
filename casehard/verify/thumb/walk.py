"""Follows every path through a Thumb function, and applies the rules on control flow."""

from __future__ import annotations

from casehard.image.arm_attributes import is_baseline
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.thumb import system
from casehard.isa.thumb.armv6m_assembler import NO_CALL
from casehard.isa.thumb.core import exists_in_armv6m
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.effects import stops
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import CONTROL, FLAGS, LR, MI, NAMES, NE, PC, PSP, SP
from casehard.runtime.listing import VIOLATIONS, Role
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.state import ENTRY_SP, RETURN, Kind, Value, constant, plus
from casehard.verify.thumb.checked_pointers import CheckedPointers
from casehard.verify.thumb.instruction_rules import ThumbRules
from casehard.verify.thumb.interrupts import own_registers
from casehard.verify.thumb.state import State
from casehard.verify.thumb.transfer import ThumbTransfer
from casehard.verify.thumb.trusted import core_of
from casehard.verify.walker import ANY_FUNCTION, LONGEST_LEAF, MOST_CASES, Walker

_EVERYTHING = 0xFFFF


class ThumbWalker(Walker[State]):
    TRANSFER, RULES = ThumbTransfer, ThumbRules
    _transfer: ThumbTransfer

    def __init__(self, context: Context) -> None:
        self._core = core_of(context)
        writable = [*context.facts.writable, *own_registers(context)]
        transfer = self.TRANSFER(context.image, context.manifest.memory, self._core, writable)
        super().__init__(context, transfer, self.RULES(context, transfer))
        attributes = self._image.section(".ARM.attributes")
        self._baseline = bool(attributes and is_baseline(attributes.data))
        self.bare_handlers: set[int] = set()  # no dispatcher has checked their sp

    def _entry_state(self) -> State:
        state = State.at_entry(self._rules.slack_at_call, None if self._dispatched else RETURN)
        if self._core.checks:
            state.checked = CheckedPointers()
            state.touched = system.CHECKED_SLACK if self._function in self.bare_handlers else state.touched
        return state

    def _merge(self, address: int, state: State) -> None:
        state.probed = None
        super()._merge(address, state)

    def _decode(self, address: int, in_it: bool = False) -> Instruction | None:
        instruction = decode(self._image.read(address, 4), in_it)
        if instruction is None or instruction.name in ("sg", "bxns", "blxns") or (in_it and instruction.name == "it"):
            self._report(rules.UNKNOWN_CODE, address, "control reaches bytes that are no known instruction")
            return None
        if self._core.is_armv6m and not exists_in_armv6m(instruction, self._baseline):
            self._report(rules.UNKNOWN_CODE, address, "control reaches an instruction that ARMv6-M lacks")
            return None
        self._visit(address)
        return instruction

    def _follow(self, address: int, state: State) -> None:
        while not self._strays(address) and (instruction := self._decode(address)):
            self._keep_state(address, state)
            if instruction.name == "it":
                self._predicated(address, instruction, state)
                return
            if instruction.name == "mrs" and self._guarded_write(address, instruction, state):
                return
            if not self._step(address, instruction, state):
                return
            address += instruction.size
            if address in self._states:
                self._merge(address, state)
                return

    def _guarded_write(self, address: int, read: Instruction, state: State) -> bool:
        """Walks a write to CONTROL that keeps its two mode bits, or one to PSP while that is not in use.

        Returns whether such a sequence starts here.
        """
        if read.operands.get("k") != CONTROL or not self._context.manifest.memory.tasks or read.d in (SP, PC):
            return False
        run = [(address, read)]
        while len(run) < 5 and run[-1][1].name != "msr":
            following = run[-1][0] + run[-1][1].size
            if (found := decode(self._image.read(following, 4))) is None:
                return False
            run.append((following, found))
        *tests, (source, branch), (end, write) = run
        mode, value = NAMES[read.d], NAMES[write.n if write.name == "msr" else 0]
        special, shift = write.operands.get("k"), f"lsls {mode}, {mode}, #30"
        if special == CONTROL and write.n not in (read.d, SP, PC):
            needed, condition = [f"eors {mode}, {mode}, {value}", shift], NE
        elif special == PSP:
            needed, condition = [shift], MI
        else:
            return False
        if write.name != "msr" or (branch.flow, branch.operands.get("c")) != (Flow.BRANCH, condition):
            return False
        if [test.code for _, test in tests[1:]] != [encode(line).code for line in needed]:
            return False
        for at, test in tests:
            self._execute(at, test, state)
            self._keep_state(at + test.size, state)
        self._keep_state(end, state)
        for at, _ in run:
            self._decode(at)
        self._go(source, source + (branch.imm or 0), state.copy())
        self._merge(end + write.size, state)
        return True

    def _predicated(self, address: int, it: Instruction, state: State) -> None:
        """Walks an IT block. The paths where its first condition holds and fails stay apart until the flags change."""
        conditions = it_conditions(it.operands["c"])
        paths: list[tuple[State, int | None]] = [(state, None)]
        address += 2
        for slot, condition in enumerate(conditions, 1):
            if (member := self._decode(address, in_it=True)) is None:
                return
            if member.flow is Flow.BRANCH or (
                slot < len(conditions) and member.flow not in (Flow.NEXT, Flow.SYSTEM_CALL, Flow.TRAP)
            ):
                self._report(rules.UNKNOWN_CODE, address, "a branch that an IT block does not allow")
                return
            for path, _ in paths:
                self._keep_state(address, path)
            forks = [
                (path if holds is not None else self._transfer.assuming(outcome, path), outcome)
                for path, holds in paths
                for outcome in ((condition, condition ^ 1) if holds is None else (holds,))
            ]
            paths = [
                (path, None if holds == condition and member.writes & FLAGS else holds)
                for path, holds in forks
                if holds != condition or self._step(address, member, path)
            ]
            address += member.size
        for path, _ in paths:
            self._merge(address, path)

    def _step(self, address: int, instruction: Instruction, state: State) -> bool:
        """Walks one instruction, and returns whether the next can follow."""
        flow = instruction.flow
        if flow is Flow.CALL and self._is_jump(address, instruction):
            self._execute(address, instruction, state)
            self._go(address, address + (instruction.imm or 0), state)
            return False
        if flow is Flow.CALL or flow is Flow.INDIRECT_CALL:
            return self._call(address, instruction, state)
        self._execute(address, instruction, state)
        if flow is Flow.JUMP:
            self._go(address, address + (instruction.imm or 0), state)
        elif flow is Flow.BRANCH:
            condition = instruction.operands.get("c")
            taken = state.copy() if condition is None else self._transfer.assuming(condition, state)
            self._go(address, address + (instruction.imm or 0), taken)
            if condition is not None:
                self._transfer.assume(condition ^ 1, state)
            return True
        elif flow is Flow.TABLE:
            self._table(address, instruction, state)
        elif flow is Flow.INDIRECT_JUMP:
            self._indirect_jump(address, instruction, state)
        else:
            return not stops(instruction)
        return False

    def _is_jump(self, address: int, call: Instruction) -> bool:
        """Returns whether a `bl` never comes back. ARMv6-M jumps far so, and leaves no usable return address in lr."""
        if role := self._facts.role_at(address + (call.imm or 0)):
            ends_handler = self._core.is_armv6m and role in (Role.EXCEPTION_EXIT, Role.TASK_SWITCH)
            return ends_handler or role in VIOLATIONS
        return self._core.is_armv6m and self._image.read(address + 4, 2) == NO_CALL

    def _go(self, source: int, target: int, state: State) -> None:
        """Follows a direct jump: to a routine, to another function, or within this one."""
        role = self._facts.role_at(target)
        if role is Role.CALL_CHECK:
            self._leave(source, state, state.registers[LR], ANY_FUNCTION)
        elif self._core.is_armv6m and self._facts.role_at(target - 2) is Role.CALL_CHECK:  # past the routine's push
            state.registers[SP] = plus(state.registers[SP], 8)  # it pops two words
            self._leave(source, state, state.registers[LR], ANY_FUNCTION)
        elif role is Role.EXCEPTION_EXIT:
            if not self._dispatched or state.restarted or state.sp != ENTRY_SP:
                message = "only a handler with its entry sp may end an exception"
                self._report(rules.UNDISPATCHED_HANDLER, source, message)
        elif role is Role.LONGJMP:
            self._rules.check_slack(source, state, self._rules.slack_at_call)
        elif role in VIOLATIONS or role is Role.TASK_SWITCH:  # which trusts no register
            return
        elif self._is_another_function(source, target) and self._can_tail_call(state):
            self._leave(source, state, state.registers[LR], target)
            self._enter(source, target)
        else:
            self._merge(target, state)

    def _highest_case(self, address: int, index: int, state: State, is_pc_relative: bool = True) -> int:
        """Returns the bound on the register `index` of a table jump. With none, it reports that and returns -1."""
        if is_pc_relative and state.bounded and state.bounded[0] == index and state.bounded[1] < MOST_CASES:
            return state.bounded[1]
        self._report(rules.UNKNOWN_CODE, address, "a table jump whose index has no bound")
        return -1

    def _table(self, address: int, instruction: Instruction, state: State) -> None:
        highest = self._highest_case(address, instruction.m, state, instruction.n == PC)
        width = 1 if instruction.name == "tbb" else 2
        entries = {self._image.number(address + 4 + width * index, width) for index in range(highest + 1)}
        for entry in entries:
            if entry is None:
                self._report(rules.UNKNOWN_CODE, address, "the jump table runs past the image")
            else:
                self._facts.table_targets.add(address + 4 + 2 * entry)
                self._go(address, address + 4 + 2 * entry, state.copy())

    def _branch_table(self, address: int, index: int, state: State) -> None:
        """Follows an `add pc`, which leads to any halfword within the index's bound."""
        for row in range(address + 4, address + 5 + self._highest_case(address, index, state), 2):
            self._facts.table_targets.add(row)
            self._go(address, row, state.copy())

    def _indirect_jump(self, address: int, instruction: Instruction, state: State) -> None:
        target = state.registers[instruction.m if instruction.name == "bx" else PC]
        state.registers[PC] = None  # or code behind the jump would take the target for its own pc
        access, fixed = instruction.access, constant(target) or 0
        through_link = access.base in (SP, LR) if access else instruction.m == LR
        if self._core.is_armv6m and instruction.name == "add":
            self._branch_table(address, instruction.m, state)
        elif self._core.is_armv6m and instruction.name == "bx" and fixed & 1:
            self._go(address, fixed - 1, state)
        elif through_link or target in (RETURN, Value(Kind.POPPED)):
            self._leave(address, state, target)
        else:
            self._unchecked_jump(address)
            self._leave(address, state, state.registers[LR], ANY_FUNCTION)

    def _call(self, address: int, instruction: Instruction, state: State) -> bool:
        """Walks a call, and returns whether it comes back."""
        target, site = address + (instruction.imm or 0), address + instruction.size
        role = self._facts.role_at(target) if instruction.flow is Flow.CALL else None
        if role is Role.STORE_CHECK and state.checked:
            self._transfer.after_store_check(state, state.checked)
            return True
        if role is Role.ARGUMENT_CHECK:  # it takes r4 and r5 back from the stack
            self._rules.check_slack(address, state, self._rules.slack_at_call)
            state.registers[4] = state.registers[5] = state.registers[LR] = None
            state.forget_tests()
            return True
        if role is Role.STACK_RESET:
            self._rules.check_slack(address, state, self._rules.slack_at_call)
        else:
            self._rules.check_call(address, state)
        clobbered = _EVERYTHING
        if instruction.flow is Flow.INDIRECT_CALL:
            self._report(rules.UNCHECKED_CALL, address, "an indirect call with no label check")
        elif role is Role.STACK_RESET:
            state.restart()
        elif role is not Role.CALL_CHECK:
            self._enter(address, target)
            if self._never_returns(target) and site not in self._facts.setjmp_sites:
                return False
            clobbered = self._clobbered_by(target) | 1 << LR
        self._facts.return_sites.add(site)
        if site in self._facts.setjmp_sites:
            clobbered = _EVERYTHING
            self._resume(address, site, state)
        self._transfer.after_call(state, clobbered)
        return True

    def _clobbered_by(self, entry: int) -> int:
        """Returns the registers that a callee may change: all, unless it is short and calls nothing."""
        if entry not in self._clobbers:
            written, seen, pending = 0, set[int](), [entry]
            while pending and written != _EVERYTHING:
                address = pending.pop()
                instruction = decode(self._image.read(address, 4))
                seen.add(address)
                if instruction is None or len(seen) > LONGEST_LEAF or instruction.name in ("it", "svc"):
                    written = _EVERYTHING
                elif instruction.flow in (Flow.NEXT, Flow.JUMP):
                    written |= instruction.writes & _EVERYTHING
                    follower = address + (instruction.size if instruction.flow is Flow.NEXT else instruction.imm or 0)
                    written |= _EVERYTHING if follower in self._facts.routines else 0
                    pending += {follower} - seen
                elif instruction.name != "bx" or instruction.m != LR:
                    written = _EVERYTHING
            # On ARMv6-M, `bx` to a constant is a jump. So `bx lr` ends the callee only if lr is as the call left it.
            self._clobbers[entry] = _EVERYTHING if self._core.is_armv6m and written >> LR & 1 else written
        return self._clobbers[entry]
