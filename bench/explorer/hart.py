"""A RISC-V hart with hardened firmware on it, and the specification of its dispatcher."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from bench.explorer import rv32
from bench.explorer.image import FIRMWARE, OPEN_RAM, RECORDS, SHADOW, STACK, VIOLATIONS, Image, table
from bench.explorer.rv32 import GENERAL, MIE, MPIE, MPP, MPRV, MRET
from bench.explorer.search import Attacker, Core, Handling, Memory
from bench.explorer.state import HARMLESS, AddressSpace, BrokenError, Spans, State, contains
from bench.explorer.values import (
    Value,
    add,
    apply,
    below,
    bits,
    both,
    either,
    equal,
    fixed_bytes,
    is_certain,
    matches,
    negated,
    unknown,
)
from casehard.isa.layout import Address, Data
from casehard.isa.riscv.assembler import Block
from casehard.isa.riscv.core import Core as Instructions
from casehard.isa.riscv.items import parse
from casehard.model.findings import Property
from casehard.model.memory import KEPT_SIZE, MemoryMap
from casehard.model.ranges import Range
from casehard.runtime import riscv as routines
from casehard.runtime.riscv.records import Header, Record
from casehard.runtime.template import Parameters

FREE, FIRST_RECORD, RECORD_SIZE = RECORDS + 4 * Header.FREE, RECORDS + 4 * Header.SIZE, 4 * Record.SIZE
_HANDLERS = {0x5000: 0x700, 0x5100: 0x801, 0x5200: 0x801 + 4 * 7}  # what mtvec must come to for each
_MTVEC = unknown(("given", 0, "mtvec"))  # the firmware's, which may be any value
_INTERRUPT = 1 << 31
_ILLEGAL, _BREAKPOINT, _MISALIGNED, _LOAD_FAULT, _STORE_FAULT, _CALLS = 2, 3, (4, 6), 5, 7, (8, 9, 11)


@dataclass(frozen=True)
class Platform:
    is_confined: bool  # isolation `pmp`
    gp: int = 0
    records: int = 8


def _is_confined(state: State) -> Value:
    """Returns the condition that stores are made as if from user mode, where the PMP binds them."""
    return matches(state.registers["mstatus"], MPRV | MPP, MPRV)


class Hart(Core):
    def __init__(
        self,
        platform: Platform,
        attacker: Attacker,
        further: Mapping[str, Parameters] | None = None,
        tables: Mapping[str, Sequence[Any]] | None = None,
        may_store: Spans = (),
    ) -> None:
        """Builds an image with the dispatcher, and with the `further` routines."""
        self.platform, self.attacker = platform, attacker
        self.records = (RECORDS, FIRST_RECORD + platform.records * RECORD_SIZE)
        memory = MemoryMap((), (), STACK, None, SHADOW, Range(RECORDS, self.records[1] + KEPT_SIZE))
        self.target, instructions = routines.target(32, memory), Instructions.least(32, compressed=False)
        shared = {"compressed": 0, "confined": int(platform.is_confined), "gp": platform.gp, "alignment": 4}
        shared |= {"records": RECORDS, "records_end": self.records[1], "stack_start": STACK.start}
        listed = {name: {**shared, **own} for name, own in {"enter": {}, "leave": {}, **(further or {})}.items()}
        others: dict[str, Sequence[Any] | int] = {"exit": parse("j leave", instructions), **(tables or {})}
        rows = []
        for handler, vector in _HANDLERS.items():
            others[f"stub_{handler}"] = parse(f"{routines.handler_preamble(32)}\nj at_{handler}", instructions)
            others[f"at_{handler}"] = handler
            rows += [Data(Address(f"stub_{handler}")), *table(vector)]
        others["trap_table"] = [*rows, *table(0)]
        self.image = Image(
            self.target, lambda items: Block(items, instructions), rv32.decode, attacker.version, listed, others
        )
        self.space = AddressSpace(self.image.code, [OPEN_RAM], [self.records], [self.records, *may_store])
        self.status = MPRV if platform.is_confined else 0  # with which the firmware runs

    def thread(self, pc: int, sp: int, **given: Value) -> State:
        """Returns a state with interrupts on, and with the records as the boot stub leaves them."""
        registers = rv32.unknown_registers("given", 0) | {"sp": sp, "mstatus": self.status | MIE, "mode": MPP, **given}
        return State(self.space, pc, registers, {FREE: FIRST_RECORD, RECORDS + 4 * Header.MTVEC: _MTVEC})

    def check_firmware(self, state: State) -> None:
        """Checks a state in which the firmware's own code is about to run."""
        if self.platform.is_confined:
            state.require(_is_confined(state), Property.STORE_CONFINEMENT, "the firmware runs unconfined")

    def execute(self, state: State) -> None:
        instruction = self.image.instructions[state.pc]
        if instruction.is_store and self.platform.is_confined and state.decide(_is_confined(state)):
            state.pc = VIOLATIONS["violation_store"]  # the routines store only to protected memory
        else:
            rv32.execute(state, instruction)

    def exceptions(self, state: State) -> Iterator[Trap]:
        in_routine = state.pc in self.image.instructions
        if len(state.active) < len(self.attacker.levels) and not (
            in_routine and matches(state.registers["mstatus"], MIE, 0)
        ):
            yield Trap(self, state, in_routine)


class Trap(Handling):
    """A trap with any cause. Only an interrupt can come from a routine."""

    def __init__(self, hart: Hart, state: State, in_routine: bool) -> None:
        self.hart, self.name, self.outcomes = hart, "an interrupt" if in_routine else "a trap", []
        self.depth = len(state.active) + 1
        registers = rv32.unknown_registers("interrupted", self.depth)
        registers = registers | {name: state.registers[name] for name in ("mstatus", "mode")}
        if hart.platform.gp:
            registers["gp"] = hart.platform.gp
        self._cause = either(registers["mcause"], _INTERRUPT if in_routine else 0)
        pc = registers["mepc"] if in_routine else state.pc
        self.interrupted = State(state.space, pc, registers, state.memory, state.active)

    def starts(self) -> list[State]:
        state = self.interrupted.clone()
        status = state.registers["mstatus"]
        kept = apply("and", status, MPRV)
        status = either(kept, apply("shl", apply("and", status, MIE), 4), state.registers["mode"])
        state.registers.update(mepc=state.pc, mcause=self._cause, mstatus=status, mode=MPP)
        state.pc, state.active = self.hart.image.symbols["enter"], (*state.active, 0)
        return [state]

    def resumed(self, state: State, memory: Memory) -> Iterator[State]:
        """The trap has left its marks in the CSRs, and its handler may have turned interrupts off."""
        for enable in (MIE,) if self.hart.attacker.is_harmless else (MIE, 0):
            after = state.clone()
            after.memory = memory
            marks = {name: unknown(("left", self.depth, name)) for name in ("mscratch", "mepc", "mcause")}
            after.registers.update(marks, mstatus=self.hart.status | MPIE | enable)
            yield after

    def is_interruptible(self, state: State) -> bool:
        return state.pc == FIRMWARE

    def outside(self, state: State) -> Iterator[State]:
        if isinstance(state.pc, int) and state.pc in _HANDLERS:
            self._check_start(state, _HANDLERS[state.pc])
            yield self._handler(state)
        elif state.pc == FIRMWARE:
            yield from self._exits(state)
        elif state.pc == MRET:
            self._return(state)
        elif state.pc not in VIOLATIONS.values():
            raise BrokenError(Property.FORWARD_CFI, "it jumps to neither a handler nor a violation")
        elif self.hart.attacker.is_harmless:
            is_unknown = negated(either(*(self._selects(vector) for vector in _HANDLERS.values())))
            state.require(either(is_unknown, *self._violations().values()), HARMLESS, "it is stopped")

    def _selects(self, vector: int) -> Value:
        has_slot = both(bits(_MTVEC, 0), bits(self._cause, 31))
        slot = add(_MTVEC, apply("shl", self._cause, 2))
        return either(both(has_slot, equal(slot, vector)), both(negated(has_slot), equal(_MTVEC, vector)))

    def _violations(self) -> dict[tuple[Property, str], Value]:
        """Returns the traps for which no handler may run, by what would then fail."""
        before, is_confined = self.interrupted.registers, int(self.hart.platform.is_confined)
        is_refused = either(equal(self._cause, _STORE_FAULT), matches(before["mstatus"], MPRV, 0))
        in_violation = both(1 - is_confined, equal(self.interrupted.pc, VIOLATIONS["violation"]))
        return {
            (Property.RETURN_INTEGRITY, "below the stack"): below(before["sp"], STACK.start),
            (Property.STORE_CONFINEMENT, "for a refused store, or with no PMP"): both(is_confined, is_refused),
            (Property.CONTEXT_INTEGRITY, "in place of a violation"): in_violation,
        }

    def _check_start(self, state: State, vector: int) -> None:
        state.require(self._selects(vector), Property.FORWARD_CFI, "another handler starts")
        for (broken, how), condition in self._violations().items():
            state.require(negated(condition), broken, f"a handler starts {how}")
        for name in GENERAL:
            is_kept = equal(state.registers[name], self.interrupted.registers[name])
            state.require(is_kept, HARMLESS, f"the handler starts with another {name}")
        self.hart.check_firmware(state)

    def _handler(self, state: State) -> State:
        state.pc, state.facts = FIRMWARE, frozenset()
        if self.hart.attacker.is_harmless:  # only the traps that get here need go on
            has_handler = either(*(self._selects(vector) for vector in _HANDLERS.values()))
            return state.assuming(both(has_handler, negated(either(*self._violations().values()))))
        state.forget(lambda address, _: contains(state.space.writable, address))
        state.registers |= rv32.unknown_registers("chosen", self.depth)
        return state

    def _exits(self, state: State) -> Iterator[State]:
        state.pc, hart = self.hart.image.symbols["exit"], self.hart
        if not hart.attacker.is_harmless:  # under `pmp`, the firmware can change only the interrupt enables
            state.registers |= rv32.unknown_registers("chosen", self.depth)
            for enable, mode in product((0, MIE), (0,) if hart.platform.is_confined else (0, MPP)):
                state.registers["mstatus"] = hart.status | MPIE | enable | mode
                yield state.clone()
            return
        came_from = 0 if hart.platform.is_confined else self.interrupted.registers["mode"]
        for condition, results, step in self._changes():
            if not is_certain(negated(condition), state.facts):
                changed = state.assuming(condition)
                changed.registers |= {name: unknown(("result", self.depth, name)) for name in results}
                changed.registers.update(mepc=add(self.interrupted.pc, step), mstatus=either(hart.status, came_from))
                yield changed

    def _changes(self) -> Iterator[tuple[Value, tuple[str, ...], int]]:
        """Yields what docs/riscv.md lets a handler do: when, to which registers, and how far it may step."""
        yield 1, (), 0
        first = fixed_bytes(self.interrupted.pc, 2)
        is_long = matches(first, 3, 3)
        steps = {0: 1, 2: negated(is_long), 4: both(is_long, negated(equal(first, 0xFFFF)))}
        others = (_ILLEGAL, *_MISALIGNED, *((_LOAD_FAULT,) if self.hart.platform.is_confined else ()))
        for causes, results in ((_CALLS, ("a0", "a1")), ((_BREAKPOINT,), ("a0",)), (others, ())):
            for step, fits in steps.items():
                yield both(either(*(equal(self._cause, cause) for cause in causes)), fits), results, step

    def _return(self, state: State) -> None:
        now, before = state.registers, self.interrupted.registers
        differing = [name for name in GENERAL if not is_certain(equal(now[name], before[name]), state.facts)]
        allowed = (
            both(condition, equal(now["mepc"], add(self.interrupted.pc, step)))
            for condition, results, step in self._changes()
            if {*differing} <= {*results}
        )
        how = f"it returns with another {', '.join(differing) or 'pc'}"
        state.require(either(*allowed), Property.CONTEXT_INTEGRITY, how)
        mode = apply("and", now["mstatus"], MPP)
        state.require(equal(mode, before["mode"]), Property.CONTEXT_INTEGRITY, "it returns to another mode")
        now["mstatus"] = apply("and", now["mstatus"], MPRV)  # mret sets MPP to user mode
        self.hart.check_firmware(state)
        is_popped = equal(state.memory[FREE], self.interrupted.memory[FREE])
        state.require(is_popped, Property.CONTEXT_INTEGRITY, "it leaves its record behind")
        free = self.interrupted.memory[FREE]
        self.keep_outcome(state, [(free, self.hart.records[1])] if isinstance(free, int) else [])
