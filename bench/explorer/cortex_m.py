"""A Cortex-M with hardened firmware on it: its memory, and the exceptions that an attacker can bring about."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from bench.explorer import thumb
from bench.explorer.dispatch import HANDLER, Arrival, Dispatch
from bench.explorer.frames import CCR, CFSR, FPCCR, MSTKERR, STKALIGN, STKERR, STKOF, TS, Stacking
from bench.explorer.image import FIRMWARE, OPEN_RAM, RECORDS, SHADOW, STACK, Image, spans
from bench.explorer.search import Attacker, Core, Firmware
from bench.explorer.state import AddressSpace, Spans, State, contains
from bench.explorer.values import Value, unknown
from casehard.isa.thumb import system
from casehard.isa.thumb.armv6m_assembler import Armv6mBlock
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.core import Core as Instructions
from casehard.isa.thumb.items import parse
from casehard.model.memory import KEPT_SIZE, MemoryMap
from casehard.model.ranges import Range
from casehard.model.tasks import TaskPlan
from casehard.passes.thumb.exceptions import leaving
from casehard.runtime import thumb as routines
from casehard.runtime.template import Parameters
from casehard.runtime.thumb.records import LAYOUT, first_words

TASK_START = 0x4800
SYSTEM = (0xE000_0000, 0xFFFF_0000)
NMI, HARD_FAULT, USAGE_FAULT, SVCALL, FIRST_INTERRUPT = 2, 3, 6, 11, 16
_TO_HANDLER = "wfi"  # marks where the firmware's own handler starts
_SHCSR, _CPACR = 0xE000_ED24, 0xE000_ED88
# Each of these can send an exception to Non-secure state.
_RETARGETING = {"NVIC_ITNS": 0xE000_E380, "AIRCR.BFHFNMINS": 0xE000_ED0C, "ICSR.STTNS": 0xE000_ED04}
# What release 0.1 left open in the system control space.
_OPEN_IN_FIRST_RELEASE = (
    (0xE000_E000, 0xE000_ED08), (0xE000_ED0C, 0xE000_ED90), (0xE000_EDF0, 0xE000_EDF4), (0xE000_EDFC, 0xE000_EF04),
    (0xE000_EF34, 0xE000_EF38), (0xE000_EF3C, 0xE000_EF40), (0xE000_EF50, 0xE000_EF7C), (0xE000_EF90, 0xE000_F000),
)  # fmt: skip


@dataclass(frozen=True)
class Board:
    arch: str
    isolation: str
    has_fpu: bool = False
    has_trustzone: bool = False
    is_non_secure: bool = False
    owns_mpu: bool = False  # the firmware does, so any push of a frame can fail
    has_tasks: bool = False
    room: int = 0x400  # for records
    keeps_stkalign: bool = True  # as the threat model assumes


class CortexM(Core):
    def __init__(
        self,
        board: Board,
        attacker: Attacker,
        further: Mapping[str, Parameters] | None = None,
        tables: Mapping[str, Sequence[Any]] | None = None,
        may_store: Spans = (),
    ) -> None:
        """Builds an image with the dispatcher, and with the `further` routines."""
        self.board, self.attacker, self.is_armv6m = board, attacker, board.arch == "armv6m"
        kept_end = RECORDS + board.room + KEPT_SIZE
        self.table = Range(kept_end, kept_end + (LAYOUT.size(3) if board.has_tasks else 0))
        plan = TaskPlan(Range(STACK.end - 0x400, STACK.end), STACK.end, self.table) if board.has_tasks else None
        self.memory = MemoryMap((), (), STACK, None, SHADOW, Range(RECORDS, self.table.end), tasks=plan)
        self.records = (RECORDS, self.memory.records_end)
        self.open = _OPEN_IN_FIRST_RELEASE if attacker.version.is_first_release else spans(system.OPEN_REGISTERS)
        self.fpca = (0, 1) if board.has_fpu else (0,)
        self.settings = list(self._settings())
        self.target = routines.target(Instructions.of(board.arch, board.isolation), self.memory)
        shared = {"records": RECORDS, "records_end": self.memory.records_end, "stack_start": STACK.start}
        listed = {"enter": shared, "leave": {**shared, "final_faults": int(board.owns_mpu)}, **(further or {})}
        entry = "mov ip, lr\nbl enter" if self.is_armv6m else "mov ip, pc\nb enter"
        stubs = {"vector": f"{entry}\n{_TO_HANDLER}", "exit": leaving(board.has_tasks)}
        if "filter" in listed:
            stubs["fault_vector"] = f"mov ip, pc\nb filter\n{stubs['vector']}"
        others: dict[str, Sequence[Any] | int] = {"task_start": TASK_START}
        others |= {**{name: parse(text) for name, text in stubs.items()}, **(tables or {})}
        block = Armv6mBlock if self.is_armv6m else Block
        self.image = Image(self.target, block, thumb.decode, attacker.version, listed, others)
        self.space = AddressSpace(
            self.image.code,
            writable=[OPEN_RAM, SYSTEM],  # what the attacker cannot write there, the core may change
            private=[self.records, *spans([self.table])],
            may_store=[(STACK.start, STACK.end), self.records, *spans([self.table]), *may_store],
            needs_alignment=self.is_armv6m,
            devices=[SYSTEM],
            cleared={CFSR: MSTKERR | STKERR | STKOF},
        )

    def _settings(self) -> Iterator[dict[int, Value]]:
        """Yields what a handler can leave in the registers that decide the shape of a frame, the usual values first."""
        board = self.board
        yield {CCR: STKALIGN, FPCCR: 0}
        if self.attacker.is_harmless:
            return
        if board.has_fpu and board.has_trustzone and not board.is_non_secure and contains(self.open, FPCCR):
            yield {CCR: STKALIGN, FPCCR: TS}
        if not board.keeps_stkalign and contains(self.open, CCR):
            yield {CCR: 0, FPCCR: 0}

    def settings_for(self, depth: int) -> list[dict[int, Value]]:
        """Returns what a handler at that depth can leave in the core's own registers."""
        return self.settings

    def thread(self, pc: int, sp: int, fpca: int = 0, **given: Value) -> State:
        """Returns a state in thread mode, with the records as the boot stub leaves them."""
        registers = thumb.unknown_registers("given", 0) | {"sp": sp, "fpca": fpca, "spsel": 0, **given}
        return State(
            self.space,
            pc,
            registers,
            {**first_words(self.memory), **self.settings[0], thumb.PSP: unknown(("given", 0, "psp"))},
        )

    def firmware(self, *pointers: int) -> Firmware:
        """Returns thread code that runs with each of these stack pointers."""
        cases = product(pointers, self.fpca, self.settings)
        states = ((self.thread(FIRMWARE, sp, fpca), settings) for sp, fpca, settings in cases)
        return Firmware([replace(state, memory=state.memory | settings) for state, settings in states])

    def execute(self, state: State) -> None:
        instruction = self.image.instructions[state.pc]
        if instruction.name == _TO_HANDLER:
            state.pc = HANDLER
        else:
            thumb.execute(state, instruction)
        if (sp := state.number(state.registers["sp"])) is not None:
            state.registers["sp"] = sp

    def exceptions(self, state: State) -> Iterator[Dispatch]:
        if not isinstance(state.registers["sp"], int):  # only at the last instruction of `restart`
            return
        if len(state.active) < len(self.attacker.levels) and NMI not in state.active:
            for arrival in self._arrivals(state):
                # Priorities are the attacker's, so anything can preempt anything else, except NMI and HardFault.
                if arrival.number not in state.active and (HARD_FAULT not in state.active or arrival.number == NMI):
                    yield Dispatch(self, state, arrival)

    def _arrivals(self, state: State) -> Iterator[Arrival]:
        board, in_firmware = self.board, state.pc == FIRMWARE
        usual = Stacking(board.is_non_secure)
        if HARD_FAULT in state.active:
            interrupt = Arrival("NMI", NMI, usual)
        else:
            interrupt = Arrival("an interrupt", FIRST_INTERRUPT + len(state.active), usual)
        yield interrupt
        if state.active and in_firmware and not (self.attacker.is_harmless or board.has_tasks):
            yield replace(interrupt, name="an external handler that ends in the interrupted one", is_external=True)
        if self.attacker.levels[len(state.active)] == "interrupts":
            return
        yield Arrival("HardFault, as from an imprecise bus error", HARD_FAULT, usual)
        if in_firmware or contains(self.open, _SHCSR):
            yield Arrival("SVCall", SVCALL, usual)
        if in_firmware and not self.is_armv6m:
            yield Arrival("UsageFault", USAGE_FAULT, usual)
        elif state.registers["fpca"] and contains(self.open, _CPACR):
            # The return cannot pop the floating-point state. The fault finds the frame that it would have pushed.
            yield Arrival("UsageFault, on the return of a handler that cleared CPACR", USAGE_FAULT, usual)
        if not self.attacker.is_harmless:
            yield from self._odd_arrivals(state, interrupt)

    def _odd_arrivals(self, state: State, interrupt: Arrival) -> Iterator[Arrival]:
        board, usual = self.board, interrupt.stacking
        retargeting = [name for name, address in _RETARGETING.items() if contains(self.open, address)]
        if board.has_trustzone and not board.is_non_secure and retargeting:
            name = f"HardFault, from the vector of an exception made Non-secure ({', '.join(retargeting)})"
            yield Arrival(name, HARD_FAULT, replace(usual, adds_callee_saved=True))
        if board.has_trustzone and state.pc == FIRMWARE and not state.active:
            other = replace(usual, uses_other_stack=True)
            yield replace(interrupt, name="an interrupt of code in the other security state", stacking=other)
        if board.owns_mpu:
            yield Arrival("HardFault, whose frame the MPU refused", HARD_FAULT, usual, loses_frame=True)
        if board.owns_mpu and not self.is_armv6m:  # MemManage can wait, if its priority is lower
            yield replace(interrupt, name="an interrupt whose frame the MPU refused", loses_frame=True)
