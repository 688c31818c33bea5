"""A RISC-V hart in machine mode. Unicorn runs the instructions; traps and the PMP are modelled here."""

from __future__ import annotations

import re
from itertools import islice

import unicorn
from unicorn import riscv_const as riscv

from casehard.emulation.boot_test import bit_manipulation
from casehard.emulation.boot_test.board import Board
from casehard.emulation.boot_test.cpu import Cpu
from casehard.emulation.boot_test.machine import EXCEPTION_EFFORT, Machine
from casehard.emulation.boot_test.trace import Outcome
from casehard.image.image import Image
from casehard.isa.instruction import Instruction
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.machine import MPP, MPRV
from casehard.model.ranges import Range, without

_PC, _X0, _MSTATUS = riscv.UC_RISCV_REG_PC, riscv.UC_RISCV_REG_X0, riscv.UC_RISCV_REG_MSTATUS
_MIE, _MPIE = 1 << 3, 1 << 7  # in mstatus
_ILLEGAL, _USER_CALL = 2, 8  # causes
_MACHINE_MODE = 3
_SOFTWARE, _TIMER, _EXTERNAL = 3, 7, 11
_HOST_CALL = bytes.fromhex("1310f001 73001000 13507040")  # an ebreak between two shifts of zero
# csrr of cycle, instret, mcycle, minstret or their high halves, which Unicorn would answer from the host's clock.
_COUNTER_READ = re.compile(rb"(?=[\x73\xf3][\x20-\x2f][\x00\x20][\xb0\xb8\xc0\xc8])")
_MOST_COUNTER_READS = 64
_CSR_DEVICES = 1 << 32  # a CSR that Unicorn lacks is a made-up device, at an address that no other can have


class RiscV(Machine):
    pc_register, sp_register, link_register = _PC, riscv.UC_RISCV_REG_SP, riscv.UC_RISCV_REG_RA
    argument_registers = riscv.UC_RISCV_REG_A0, riscv.UC_RISCV_REG_A1
    numbered_registers = range(_X0, _X0 + 32)
    other_registers = range(riscv.UC_RISCV_REG_F0, riscv.UC_RISCV_REG_F0 + 32)
    code_bit = 0
    sleep_instructions = (bytes.fromhex("73005010"),)

    def __init__(self, board: Board, image: Image, seed: int) -> None:
        self._xlen = int(board.arch.removeprefix("rv"))
        mode = unicorn.UC_MODE_RISCV32 if self._xlen == 32 else unicorn.UC_MODE_RISCV64
        super().__init__(Cpu(unicorn.UC_ARCH_RISCV, mode, None, self._xlen // 8), board, image, seed)
        self._core, self._pending = Core.from_isa_string(self._xlen, image.isa), set[int]()
        self._writable: list[Range] | None = None
        # Unicorn's own PMP works on whole pages, and refuses good stores to one that two entries share.
        self.cpu.unicorn.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        for span in image.loaded:
            found = (span.start + match.start() for match in _COUNTER_READ.finditer(image.read(span.start, span.size)))
            for address in islice((address for address in found if address % 2 == 0), _MOST_COUNTER_READS):
                self.cpu.hook(unicorn.UC_HOOK_CODE, self._on_counter_read, Range(address, address + 1))
        self.cpu.set(_PC, board.start)

    def decode(self, address: int) -> Instruction | None:
        return decode(self.cpu.read(address, 4), self._core)

    def confine_user_stores(self, writable: list[Range]) -> None:
        """Stands in for the PMP, whose registers Unicorn does not show. The verifier derives these ranges from them."""
        self._writable = writable
        for span in without(self.board.ram, writable):
            self.cpu.hook(unicorn.UC_HOOK_MEM_WRITE, lambda _cpu, _access, address, *_: self.may_store(address), span)

    def may_store(self, address: int) -> bool:
        self.trace.effort += 2
        if self._writable is None or self.cpu.get(_MSTATUS) & (MPRV | MPP) != MPRV:
            return True
        if any(address in span for span in self._writable):
            return True
        self.end(Outcome.VIOLATION, f"stops with the violation `store`, on a store to {address:#010x}", None, "store")
        return False

    def _on_counter_read(self, _unicorn: object, address: int, _size: int, _data: object) -> None:
        self._emulate(address)

    def trap(self, number: int) -> None:
        address = self.pc - 4  # Unicorn has stepped on, whatever the instruction's size
        if number == _USER_CALL:
            self._enter(_USER_CALL + self.cpu.get(riscv.UC_RISCV_REG_PRIV), address)
        elif number != _ILLEGAL:
            self.end(Outcome.CRASHED, "faults", address)
        elif not self._emulate(address):
            self.end(Outcome.CRASHED, "comes to an instruction that is illegal, or that is not modelled", address)

    def invalid_instruction(self) -> None:
        """Unicorn reports `ebreak` like this."""
        if self.cpu.read(self.pc - 4, len(_HOST_CALL)) == _HOST_CALL:
            self.call_host()
            self.cpu.set(_PC, self.pc + 4)
        else:
            self.end(Outcome.CRASHED, "stops at a breakpoint")

    def _emulate(self, address: int) -> bool:
        """Runs an instruction that Unicorn lacks. Returns whether that was possible."""
        if (instruction := self.decode(address)) is None:
            return False
        left = self.register(instruction.n) if instruction.n >= 0 else 0
        right = self.register(instruction.m) if instruction.m >= 0 else instruction.imm or 0
        result = bit_manipulation.result(instruction.name, left, right, self._xlen)
        if instruction.name.startswith("csrr"):
            result = self._made_up_csr(instruction, right if instruction.name.endswith("i") else left)
        if result is None:
            return False
        if instruction.d > 0:
            self.set_register(instruction.d, result)
        self.cpu.set(_PC, address + instruction.size)
        self.trace.effort += 15
        return True

    def _made_up_csr(self, instruction: Instruction, operand: int) -> int:
        """Runs a CSR instruction on a register that Unicorn lacks. Returns the old value."""
        address = _CSR_DEVICES + instruction.operands["c"]
        old = self.devices.read(address, 4)
        new = {"w": operand, "s": old | operand, "c": old & ~operand}[instruction.name[4]]
        if operand or instruction.name[4] == "w":
            self.devices.write(address, new)
        return old

    def sources(self) -> list[int]:
        enabled = self.cpu.get(riscv.UC_RISCV_REG_MIE)
        return [number for number in (_TIMER, _TIMER, _EXTERNAL, _TIMER, _SOFTWARE) if enabled >> number & 1]

    def is_open_to_interrupts(self) -> bool:
        return bool(self.cpu.get(_MSTATUS) & _MIE) or self.cpu.get(riscv.UC_RISCV_REG_PRIV) != _MACHINE_MODE

    def pend(self, number: int) -> None:
        self._pending.add(number)

    def has_pending(self) -> bool:
        return bool(self._pending)

    def can_take_pending(self) -> bool:
        return bool(self._pending) and self.is_open_to_interrupts()

    def take_pending(self) -> None:
        number = self._pending.pop()
        if number in self.sources():
            self.trace.interrupts += 1
            self._enter(number | 1 << self._xlen - 1, self.pc)

    def _enter(self, cause: int, address: int) -> None:
        """Takes a trap at `address`, and goes to its handler."""
        cpu, mode = self.cpu, self.cpu.get(riscv.UC_RISCV_REG_PRIV)
        cpu.set(riscv.UC_RISCV_REG_PRIV, _MACHINE_MODE)
        vector, status = cpu.get(riscv.UC_RISCV_REG_MTVEC), cpu.get(_MSTATUS)
        is_vectored = vector & 1 and cause >> self._xlen - 1
        handler = (vector & ~3) + (4 * (cause & 0xFF) if is_vectored else 0)
        if not vector or handler not in cpu:
            self.end(Outcome.CRASHED, f"has no handler for the trap with cause {cause & 0xFF}", address)
            return
        cpu.set(_MSTATUS, status & ~(MPP | _MPIE | _MIE) | mode << 11 | (_MPIE if status & _MIE else 0))
        cpu.set(riscv.UC_RISCV_REG_MEPC, address)
        cpu.set(riscv.UC_RISCV_REG_MCAUSE, cause)
        cpu.set(_PC, handler)
        self.vector_tables.add(vector)
        self.trace.effort += EXCEPTION_EFFORT
        self.on_exception(address, handler)
