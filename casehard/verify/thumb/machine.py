"""Runs one instruction on a state, and applies the rules on stores and on sp."""

from __future__ import annotations

from casehard.isa.instruction import NO_REGISTER, Access, Instruction, bits
from casehard.isa.thumb import system
from casehard.isa.thumb.arithmetic import displacement, fold, is_move, literal_base
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import CONTROL, FLAGS, MSP, PC, PSP, SP, STACK_LIMITS
from casehard.model.ranges import Range, merged
from casehard.runtime.thumb.tasks import LAYOUT
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.frame_rules import FrameRules
from casehard.verify.frames import RETURN, Kind, Value, constant, number, offset_of, plus
from casehard.verify.thumb.state import State
from casehard.verify.thumb.trusted import core_of
from casehard.verify.thumb.windows import survives_unpushed_frames


class Machine(FrameRules):
    RED_ZONE = 32  # an exception's own frame lies there

    def __init__(self, context: Context) -> None:
        guard, self.core = context.manifest.memory.guard, core_of(context)
        checked = system.CHECKED_SLACK_AT_CALL, system.CHECKED_SLACK
        super().__init__(
            context, checked if self.core.checks else system.guard_budget(guard.size if guard else 0), LAYOUT
        )
        self.is_handler = False
        self.open = merged([*context.facts.writable, *system.OPEN_REGISTERS])
        self._settings = [Range(system.CCR, system.CCR + 4), Range(system.FPCCR, system.FPCCR + 4)]
        self._settings += [system.CACHE_INVALIDATION] * self.core.checks
        # What a check has let through is not examined again, so it must not hold what calls for an assumption.
        self.windows = merged([*context.facts.writable, *system.CHECKED_REGISTERS]) if self.core.checks else []

    def _is_token(self, value: int) -> bool:
        return value % 4 == 2 and value < 0x1_0000

    def execute(self, address: int, instruction: Instruction, state: State) -> None:
        """Changes `state`. A value that goes to pc is left in its slot."""
        registers, access, probed = state.registers, instruction.access, state.probed
        results: dict[int, Value | None] = {}
        state.probed = None
        if access is not None:
            where = self._address(address, access, state)
            # A fault handler may step over a 16-bit single access through r0-r7, so nothing may follow from one.
            certain = instruction.size == 4 or access.base in (SP, PC) or instruction.name in ("ldm", "stm")
            if access.store:
                if not (access.exclusive and probed == (access.base, access.offset)):
                    self._store(address, access, where, state, certain)
            elif not access.floating and certain:
                results = self._load(access, where, state)
            if state.probed == (SP, 0) and where is not None:
                state.touch(where)
            if access.writeback:
                results[access.base] = plus(registers[access.base], access.writeback)
        elif instruction.d != NO_REGISTER:
            results[instruction.d] = _result(address, instruction, registers)
        elif instruction.name == "msr":
            self._special_register(address, instruction, state)
        if state.ledger:
            state.ledger = state.ledger.after(instruction, registers)
        if instruction.writes:
            self._write(address, instruction, results, state)

    def _write(self, address: int, instruction: Instruction, results: dict[int, Value | None], state: State) -> None:
        written = instruction.writes
        if state.compared and (written & (FLAGS | 1 << state.compared[0]) or written >> (state.compared[1] % 32) & 1):
            state.compared = None
        if self.core.is_armv6m and state.bounded and state.bounded[0] == instruction.m and _scales(instruction):
            state.bounded = instruction.d, state.bounded[1] << (instruction.imm or 0)
        elif state.bounded and written >> state.bounded[0] & 1:
            state.bounded = None
        if instruction.name == "cmp" and not instruction.operands.get("s"):
            state.compared = (instruction.n, instruction.m, instruction.imm or 0)
        for register in bits(written & 0xFFFF & ~(1 << SP)):
            state.registers[register] = results.get(register)
        if written >> SP & 1:
            self._set_sp(
                address, results.get(SP), state, by_constant=instruction.access is not None or instruction.n == SP
            )

    def _address(self, address: int, access: Access, state: State) -> Value | None:
        base = number(literal_base(address)) if access.base == PC else state.registers[access.base]
        if access.index == NO_REGISTER:
            return plus(base, access.offset)
        start, index = constant(base), constant(state.registers[access.index])
        return None if start is None or index is None else number(start + (index << access.shift))

    def _load(self, access: Access, where: Value | None, state: State) -> dict[int, Value | None]:
        if access.unprivileged and not self.core.checks and access.base not in access.registers:
            state.probed = (access.base, access.offset)
        if access.width != 4:
            return {}
        if access.base == PC and where is not None:
            words = (self._context.image.number(where.low + 4 * position) for position in range(len(access.registers)))
            return {
                register: None if word is None else number(word)
                for register, word in zip(access.registers, words, strict=True)
            }
        if access.size == 4 and where is not None and (kept := self._from_shadow(where, state)):
            return {access.registers[0]: kept}
        return dict.fromkeys(access.registers, Value(Kind.POPPED)) if access.base == SP and access.writeback else {}

    def _store(self, address: int, access: Access, where: Value | None, state: State, certain: bool) -> None:
        sp = state.registers[SP]
        if state.ledger.allows(access) if state.ledger else access.unprivileged:
            return
        if access.base == SP and sp is None:  # a lost sp has its own finding
            return
        value = state.registers[access.registers[0]] if access.size == 4 and not access.floating else None
        if where is not None and where == self._mark and certain and access.size == 4 and not access.exclusive:
            self._store_mark(address, value, state)
            return
        if where is not None and where.kind is Kind.NUMBER:
            span = Range(where.low, where.high + access.size)
            if span.size == 4 and self._keeps_vectors(span.start, value):
                return
            if any(allowed.covers(span) for allowed in self.open):
                self._context.facts.configures_core |= any(map(span.overlaps, self._settings))
                return
            if where.low == where.high:
                self._context.facts.stray_stores[address] = span
        elif where is not None and sp is not None and where.kind is sp.kind:
            lowest = sp.low + (min(0, access.writeback) if access.base == SP else 0)
            if lowest <= where.low <= -access.size:
                if not access.floating and any(state.registers[register] == RETURN for register in access.registers):
                    self.spilled_at = address
                if state.slack(where) > (self._most_slack if self.core.checks else self._guard_size):
                    self._report(rules.STACK_GUARD, address, "this store may land beyond the guard")
                if certain and not access.exclusive and not self.core.checks:  # the first may fail without an access
                    state.touch(where)
                return
            if certain and access.size == 4 and (slot := self._shadow_slot(where, state)):
                self._store_shadow(address, slot, value, state)
                return
        self._report(rules.UNCONFINED_STORE, address, "a privileged store to an address that is not proven harmless")

    def _keeps_vectors(self, address: int, value: Value | None) -> bool:
        """Whatever the word that stands for VTOR leads to is checked."""
        is_own_table = address == system.VTOR and constant(value) == self._context.manifest.vectors.start
        return is_own_table or address == self._memory.virtual_vtor

    def _special_register(self, address: int, instruction: Instruction, state: State) -> None:
        special, value = instruction.operands.get("k"), state.registers[instruction.n]
        if special == MSP and self._memory.tasks:
            self._report(rules.UNTRUSTED_SP, address, "in a task this moves the handlers' stack, and not sp")
        elif special == MSP:
            state.ledger = state.ledger and state.ledger.forgetting(1 << SP)
            self._set_sp(address, value, state, by_constant=False)
        elif special in STACK_LIMITS and not survives_unpushed_frames(self._context):
            self._report(rules.MODE_CHANGE, address, "after this, a fault could resume a frame that was never pushed")
        elif special == PSP and not (self._memory.tasks and self.is_handler):
            self._report(rules.MODE_CHANGE, address, "the process stack is not protected, or may be the one in use")
        elif special == CONTROL and self._memory.tasks:
            self._report(rules.MODE_CHANGE, address, "this may drop privilege or select another stack")
        elif (
            special == CONTROL
            and value != Value(Kind.LOW_BITS_CLEAR)
            and (constant(value) is None or (constant(value) or 0) & 3)
        ):
            self._report(rules.MODE_CHANGE, address, "this may drop privilege or select the process stack")


def _scales(instruction: Instruction) -> bool:
    """Whether an index is on its way to `add pc`."""
    return is_move(instruction) or (instruction.name == "lsl" and instruction.imm == 1)


def _result(address: int, instruction: Instruction, registers: list[Value | None]) -> Value | None:
    if is_move(instruction) and instruction.m != PC:
        return registers[instruction.m]
    if (known := fold(instruction, address, lambda register: constant(registers[register]))) is not None:
        return number(known)
    if (amount := displacement(instruction)) is not None:
        return plus(registers[instruction.n], amount)
    if instruction.name == "add" and not instruction.operands.get("s"):
        first, second = registers[instruction.n], registers[instruction.m]
        if instruction.m == SP:  # ARMv6-M loads the distance first
            first, second = second, first
        known, framed = constant(second), instruction.m == SP or offset_of(first, Kind.STACK) is not None
        return plus(first, known - (WORD + 1) * (known >> 31)) if framed and known is not None else None
    if instruction.name == "bic" and not instruction.operands.get("s"):
        mask = constant(registers[instruction.m]) if instruction.imm is None else instruction.imm
        return Value(Kind.LOW_BITS_CLEAR) if (mask or 0) & 3 == 3 else None
    return None
