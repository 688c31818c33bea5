"""Runs a program in Unicorn under attack, and holds each step against the states that the verifier has derived."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from unicorn import arm_const, riscv_const, unicorn_const

from bench.soundness import cores
from bench.soundness.containment import Real, difference
from bench.soundness.cores import (
    CODE,
    DISTANCE,
    FLASH,
    GUARD,
    MEMORY,
    PAGE,
    RAM,
    RECORDS,
    SHADOW,
    STACK,
    VIOLATION,
    Core,
)
from bench.soundness.emulator import Fault, emulator
from bench.soundness.programs import NUMBERS
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv import registers as riscv
from casehard.isa.riscv.machine import MPRV, MSTATUS, TRAP
from casehard.isa.thumb import registers as thumb
from casehard.isa.thumb.system import PRIVATE_BUS
from casehard.model.ranges import Range, covered
from casehard.runtime.riscv.records import Header
from casehard.verify.state import WORD, FrameState

States = Mapping[int, Sequence[tuple[int, FrameState]]]
_CALLER = VIOLATION - 16  # where the first function returns to
_MOST_STEPS = 80
_EXCEPTION_FRAME = 32  # a Cortex-M's handlers have their own frames, and shadow slots, below this
# The firmware may write these words of the records, which stand in for mtvec, mscratch and VTOR.
_VIRTUAL_REGISTERS = (RECORDS.start + 4 * Header.MTVEC, RECORDS.start + 4 * Header.MSCRATCH, MEMORY.virtual_vtor)
_KEEPABLE = range(28, 32)
_THUMB_REGISTERS = [getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(16)]
_RISCV_REGISTERS = [getattr(riscv_const, f"UC_RISCV_REG_X{number}") for number in range(32)]


@dataclass
class _Call:
    """A function that has not yet returned."""

    link: int
    entry_sps: list[int]  # more than one if it may have started afresh on the stack
    functions: dict[int, dict[int, int]]  # it, and those that it may have tail-called; each with its kept registers


class Machine:
    """One emulator for many programs. Unicorn has no protection unit, so `_faults` stands in for that."""

    def __init__(self, core: Core) -> None:
        self._core, self._is_riscv, self._writable = core, core.is_riscv, core.writable
        if core.is_riscv:
            self._ids, self._sp, self._link, self._thumb_bit = _RISCV_REGISTERS, riscv.SP, riscv.RA, 0
        else:
            self._ids, self._sp, self._link, self._thumb_bit = _THUMB_REGISTERS, thumb.SP, thumb.LR, 1
        self._cpu = cpu = emulator(core.is_riscv)
        cpu.mem_map(FLASH.start, FLASH.size, unicorn_const.UC_PROT_READ | unicorn_const.UC_PROT_EXEC)
        for page in range(RAM.start, RAM.end, PAGE):
            is_open = page == SHADOW.start or any(page in span for span in core.writable)
            cpu.mem_map(page, PAGE, unicorn_const.UC_PROT_READ | (unicorn_const.UC_PROT_WRITE if is_open else 0))
        cpu.mem_write(cores.STORE_CHECK, cores.store_check(core)[1])
        cpu.hook_add(unicorn_const.UC_HOOK_CODE, self._before_instruction)
        cpu.hook_add(unicorn_const.UC_HOOK_MEM_WRITE_PROT | unicorn_const.UC_HOOK_MEM_WRITE_UNMAPPED, self._stray_store)
        self._at_reset = cpu.context_save()
        words = random.Random(0).choices((*NUMBERS, *range(STACK.start + 1, STACK.start + 16)), k=RAM.size // 4)
        self._attack = b"".join(word.to_bytes(4, "little") for word in words)
        self._last: Instruction | None = None
        self._found: str | None = None
        self.steps = 0  # in all runs

    def load(self, code: bytes, functions: Sequence[int], states: States) -> None:
        self._code, self._functions, self._states = code, functions, states
        self._cpu.mem_write(CODE, code)
        self._cpu.ctl_remove_cache(CODE, FLASH.end)

    def run(self, chance: random.Random, sp: int) -> str | None:
        """Runs the program with random values in all other registers and in memory. Returns what differs."""
        cpu, self._chance = self._cpu, chance
        cpu.context_restore(self._at_reset)
        pointers = (sp - 16, sp - 64, sp - 8 + DISTANCE, chance.getrandbits(32))
        values = chance.choices((*NUMBERS, *pointers * 3), k=len(self._ids))
        values[self._sp], values[self._link] = sp, _CALLER | self._thumb_bit
        registers = list(zip(self._ids, values, strict=True))
        if self._is_riscv:
            cpu.reg_write_batch(registers[1:])
        else:
            cpu.reg_write_batch([*registers[:-1], (arm_const.UC_ARM_REG_APSR_NZCV, chance.getrandbits(4) << 28)])
        self._overwrite(Range(RAM.start, SHADOW.end))
        self._calls, self._last, self._values = list[_Call](), None, dict[int, int]()
        self._mstatus, self._steps_left, self._found = MPRV, _MOST_STEPS, None
        with suppress(Fault):  # a trap, or a load from nowhere
            cpu.emu_start(CODE | self._thumb_bit, WORD)
        return self._found

    def _overwrite(self, span: Range) -> None:
        start = self._chance.randrange(0, PAGE, 4)
        self._cpu.mem_write(span.start, self._attack[start : start + span.size])

    def _register(self, number: int) -> int:
        if number not in self._values:
            self._values[number] = self._cpu.reg_read(self._ids[number])
        return self._values[number]

    def _word(self, address: int) -> int:
        return int.from_bytes(self._cpu.mem_read(address, 4), "little") if address in RAM else -1

    def _stop(self, found: str | None = None) -> None:
        """Ends the run. In an IT block, Unicorn goes on to the block's end."""
        self._steps_left, self._found = 0, found
        self._cpu.emu_stop()

    def _stray_store(self, _cpu: Any, _access: int, address: int, *_: Any) -> bool:
        is_allowed = address in GUARD or address in _VIRTUAL_REGISTERS or address >= PRIVATE_BUS.start
        if self._steps_left and not is_allowed:
            self._stop(f"a privileged store reaches {address:#x}")
        return False

    def _before_instruction(self, _cpu: Any, address: int, _size: int, _data: Any) -> None:
        if not self._steps_left or address == VIOLATION:
            self._stop(self._found)
            return
        if cores.STORE_CHECK <= address < CODE:
            self._last = None
            return
        self._values = {}
        if not self._is_riscv and self._register(thumb.SP) & 3:  # a Cortex-M ignores these bits, and Unicorn does not
            self._values[thumb.SP] &= ~3
            self._cpu.reg_write(self._ids[thumb.SP], self._values[thumb.SP])
        self._follow_calls(address)
        code = self._code[address - CODE : address - CODE + 4] if address >= CODE else b""
        self._last = instruction = self._core.decode(code)
        gives_up = instruction and instruction.flow is Flow.JUMP and address + (instruction.imm or 0) == VIOLATION
        if not self._calls or gives_up or (self._is_riscv and code[:2] == TRAP):
            self._stop()
        elif found := self._compare(address):
            self._stop(f"at {address:#x}, {found}")
        else:
            self.steps, self._steps_left = self.steps + 1, self._steps_left - 1
            if instruction and instruction.access:
                self._before_access(instruction)
            elif instruction and self._core.isolation == "pmp" and instruction.name.startswith("csr"):
                self._before_csr(address, instruction)

    def _follow_calls(self, address: int) -> None:
        last, calls = self._last, self._calls
        is_call = last and last.flow in (Flow.CALL, Flow.INDIRECT_CALL) and last.writes >> self._link & 1
        if calls and last and last.flow is Flow.INDIRECT_JUMP and address == calls[-1].link & ~1:
            calls.pop()
        elif address in self._functions:
            sp, link = self._register(self._sp), self._register(self._link)
            kept = {register: self._register(register) for register in _KEEPABLE} if self._is_riscv else {}
            if is_call or not calls:
                calls.append(_Call(link, [sp], {address: kept}))
            elif link == calls[-1].link and sp in calls[-1].entry_sps:
                calls[-1].functions.setdefault(address, kept)

    def _compare(self, address: int) -> str | None:
        """Returns a difference, unless one of the states that the walk had at this address holds."""
        call, found = self._calls[-1], None
        for function, state in reversed(self._states.get(address, ())):
            if function in call.functions:
                if state.restarted and self._register(self._sp) not in call.entry_sps:
                    call.entry_sps.append(self._register(self._sp))
                for sp in reversed(call.entry_sps) if state.restarted else call.entry_sps[:1]:
                    real = Real(self._register, self._word, self._writable, sp, call.link, call.functions[function])
                    if (differs := difference(state, real)) is None:
                        return None
                    found = found or differs
        return found or "the walk of this function never came here"

    def _before_access(self, instruction: Instruction) -> None:
        """Lets an interrupt come before a load. Its handler writes all that it may: open RAM, and its own shadow."""
        access = instruction.access
        if access and self._faults(instruction):
            self._stop()
        elif access and not access.store and (self._is_riscv or access.base != thumb.PC):
            for span in self._writable:
                self._overwrite(span)
            free = min(self._register(self._sp), STACK.end) - (0 if self._is_riscv else _EXCEPTION_FRAME)
            if free > STACK.start:
                self._overwrite(Range(SHADOW.start, free + DISTANCE))

    def _faults(self, instruction: Instruction) -> bool:
        """Returns whether the MPU or the PMP would stop the access."""
        access, isolation = instruction.access, self._core.isolation
        if access is None or isolation == "checks":
            return False
        is_confined = access.unprivileged if isolation == "mpu" else access.store and self._mstatus & MPRV
        start = self._register(access.base) + access.offset & WORD if is_confined else None
        return start is not None and not covered(Range(start, start + access.size), self._writable)

    def _before_csr(self, address: int, instruction: Instruction) -> None:
        """Keeps mstatus out of Unicorn, which would deny every access with MPRV set and no PMP entries."""
        if instruction.operands["c"] != MSTATUS:
            return
        operand = instruction.imm or 0 if instruction.name.endswith("i") else self._register(instruction.n)
        old = self._mstatus
        self._mstatus = {"w": operand, "s": old | operand, "c": old & ~operand}[instruction.name[4]]
        if instruction.d:
            self._cpu.reg_write(self._ids[instruction.d], old)
        self._cpu.reg_write(riscv_const.UC_RISCV_REG_PC, address + instruction.size)
