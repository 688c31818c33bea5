"""A Cortex-M. Unicorn runs the instructions; exceptions (DDI 0403E, B1.5) and the MPU are modelled here."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import unicorn
from unicorn import arm_const as arm

from casehard.emulation.boot_test import system_control as scs
from casehard.emulation.boot_test.board import Board
from casehard.emulation.boot_test.cpu import Cpu
from casehard.emulation.boot_test.machine import EXCEPTION_EFFORT, Machine
from casehard.emulation.boot_test.system_control import SystemControl
from casehard.emulation.boot_test.trace import Event, Kind, Outcome
from casehard.image.image import Image
from casehard.isa.instruction import Instruction
from casehard.isa.thumb import system
from casehard.isa.thumb.decode import decode
from casehard.model.ranges import Range, merged, without

_MODELS = {"armv6m": arm.UC_CPU_ARM_CORTEX_M0, "armv8m": arm.UC_CPU_ARM_CORTEX_M33}
_PRIORITY_BITS = (4, 8, 3)  # by seed: kernels stop if the part has others than they were built for
_SYSTEM_CALL, _FETCH_FAULT, _BREAKPOINT, _EXCEPTION_RETURN = 2, 3, 7, 8  # Unicorn's numbers
_PC, _SP, _LR, _XPSR, _CONTROL = (
    arm.UC_ARM_REG_PC, arm.UC_ARM_REG_SP, arm.UC_ARM_REG_LR, arm.UC_ARM_REG_XPSR, arm.UC_ARM_REG_CONTROL,
)  # fmt: skip
_STACKED = (arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1, arm.UC_ARM_REG_R2, arm.UC_ARM_REG_R3, arm.UC_ARM_REG_R12, _LR)
_STACKED_FLOATS = (*range(arm.UC_ARM_REG_S0, arm.UC_ARM_REG_S0 + 16), arm.UC_ARM_REG_FPSCR)
_MASKS = arm.UC_ARM_REG_FAULTMASK, arm.UC_ARM_REG_PRIMASK, arm.UC_ARM_REG_BASEPRI
_BASIC_FRAME, _EXTENDED_FRAME = 32, 104
_THUMB, _PADDED, _NUMBER = 1 << 24, 1 << 9, 0x1FF  # in xPSR
_UNPRIVILEGED, _PROCESS_STACK, _USES_FLOATS = 1, 2, 4  # in CONTROL
_TO_PROCESS_STACK, _TO_THREAD, _NO_FLOATS = 4, 8, 16  # in EXC_RETURN
_DENIED_STORE, _PRECISE_BUS_FAULT, _FORCED = 0x82, 0x8200, 1 << 30  # in CFSR and HFSR
_YIELDS, _WAITS_FOR_EVENT = (b"\x10\xbf", b"\x01\x80"), (b"\x20\xbf", b"\x02\x80")  # their last halfwords
_HOST_CALL = b"\xab\xbe"
_BIT_BAND_ALIAS = system.bit_band_alias(system.BIT_BAND)
_TICKS_PER_ROUND = 4


def _inside(address: int, spans: Sequence[Range]) -> bool:
    return any(span.start <= address < span.end for span in spans)


class CortexM(Machine):
    pc_register, sp_register, link_register = _PC, _SP, _LR
    argument_registers = arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1
    numbered_registers = (*range(arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R12 + 1), _SP, _LR, _PC)
    other_registers = (_XPSR, *range(arm.UC_ARM_REG_S0, arm.UC_ARM_REG_S0 + 32))
    code_bit = 1
    sleep_instructions = b"\x30\xbf", b"\xaf\xf3\x03\x80"

    def __init__(self, board: Board, image: Image, seed: int) -> None:
        model = _MODELS.get(board.arch, arm.UC_CPU_ARM_CORTEX_M7)
        super().__init__(Cpu(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB, model, 4), board, image, seed)
        priority_bits = 2 if board.arch == "armv6m" else _PRIORITY_BITS[seed % 3]
        self._system = SystemControl(board.arch, board.start, board.regions, priority_bits)
        self._writable = self._system.writable
        self._hooked_ram: list[Range] = []
        self._allowed: set[tuple[int, int]] = set()  # stores and their targets, until the MPU or the mode changes
        self.cpu.set(_SP, self.cpu.number(board.start) & ~3)
        self.cpu.set(_LR, 0xFFFF_FFFF)
        self.cpu.set(_PC, self.cpu.number(board.start + 4))

    def decode(self, address: int) -> Instruction | None:
        return decode(self.cpu.read(address, 4))

    def after_memory_hook(self) -> None:
        """Clears the IT state that Unicorn stores for such a hook, and would apply again behind the block."""
        self.cpu.set(arm.UC_ARM_REG_EPSR, _THUMB)

    def trap(self, number: int) -> None:
        if number == _SYSTEM_CALL:
            self._system_call()
        elif number == _EXCEPTION_RETURN:
            self._leave()
        elif number == _BREAKPOINT and self.cpu.read(self.pc, 2) == _HOST_CALL:
            self.call_host()
            if not self.has_ended:
                self.cpu.set(_PC, self.pc + 2 | 1)
        elif number == _FETCH_FAULT:
            self.stop_for(self.jump_outside)
        else:
            self.end(Outcome.CRASHED, "stops at a breakpoint" if number == _BREAKPOINT else "faults")

    def invalid_instruction(self) -> None:
        """Unicorn also stops like this behind `yield` and `wfe`."""
        before = self.cpu.read(self.pc - 2, 2)
        if before in _WAITS_FOR_EVENT:
            if self.sources():  # if not, `sev` may have come before
                self.wake(Kind.WAKE_FROM_SLEEP)
        elif before not in _YIELDS:
            self.end(Outcome.CRASHED, "comes to an undefined instruction")

    def _system_call(self) -> None:
        if self.board.has_external_vectors:
            self.record(Event(Kind.OUTSIDE_CALL, self.cpu.number(self.pc - 2, 1)))
            self.cpu.set(arm.UC_ARM_REG_R0, 0)
        elif number := self._escalated(system.SUPERVISOR_CALL, is_enabled=True):
            self._enter(number)
        else:
            self.end(Outcome.CRASHED, "locks up on a system call")

    def _escalated(self, number: int, is_enabled: bool) -> int | None:
        """The exception that is taken for a synchronous one: itself, or else HardFault. None if the core locks up."""
        ceiling = self._mask_ceiling()
        if is_enabled and self._system.preempts(number, ceiling):
            return number
        self._system.words[scs.HFSR] = _FORCED
        return system.HARD_FAULT if self._system.preempts(system.HARD_FAULT, ceiling) else None

    def _mask_ceiling(self) -> int:
        """The priority from which the mask registers keep exceptions waiting."""
        is_hidden = self._is_unprivileged_thread()  # then they read as zero, so look as a handler would
        if is_hidden:
            self.cpu.set(arm.UC_ARM_REG_IPSR, scs.NMI)
        masks_faults, masks_all, base = map(self.cpu.get, _MASKS)
        if is_hidden:
            self.cpu.set(arm.UC_ARM_REG_IPSR, 0)
        if masks_faults or masks_all:
            return -1 if masks_faults else 0
        return self._system.group(base) if base else scs.LOWEST_PRIORITY

    def sources(self) -> list[int]:
        interrupts = sorted(self._system.enabled - self.withheld)
        ticks = [scs.SYSTICK] * (_TICKS_PER_ROUND + len(interrupts)) if self._system.is_ticking else []
        return [number for number in (*ticks, *interrupts) if not self._system.active or self._system.preempts(number)]

    def running_interrupt(self) -> int | None:
        return next((number for number in self._system.active if number >= scs.FIRST_INTERRUPT), None)

    def is_open_to_interrupts(self) -> bool:
        return not self._system.active and self._mask_ceiling() == scs.LOWEST_PRIORITY

    def pend(self, number: int) -> None:
        self._system.pending.add(number)

    def has_pending(self) -> bool:
        number = self._system.most_urgent()
        return number is not None and self._system.preempts(number)

    def can_take_pending(self) -> bool:
        if not self._system.pending or ((ceiling := self._mask_ceiling()) <= 0 and scs.NMI not in self._system.pending):
            return False
        number = self._system.most_urgent()
        return number is not None and self._system.preempts(number, ceiling)

    def take_pending(self) -> None:
        if (number := self._system.most_urgent()) is not None:
            self._system.pending.remove(number)
            self.trace.interrupts += 1
            self._enter(number)

    def _handler(self, number: int) -> int:
        """The vector of an exception. Where the image has no table, a bootloader is taken to pass exceptions on."""
        table = self._system.word(system.VTOR)
        is_there = self.image.read(table, 4) or _inside(table, self.board.ram)
        return self.cpu.number((table if is_there else self.board.start) + 4 * number)

    def _set_status(self, value: int) -> None:
        self.cpu.set(_XPSR, value)
        self.cpu.set(arm.UC_ARM_REG_CPSR, self.cpu.get(arm.UC_ARM_REG_CPSR))  # only this makes Unicorn see the mode

    def _enter(self, number: int) -> None:
        """Takes an exception: pushes its frame, and goes to its handler."""
        cpu, handler, suspended_at = self.cpu, self._handler(number), self.pc
        control, status, sp = cpu.get(_CONTROL), cpu.get(_XPSR) & ~_PADDED, cpu.get(_SP)
        words = [*map(cpu.get, _STACKED), suspended_at, status | (_PADDED if sp & 4 else 0)]
        exc_return = 0xFFFF_FFE1
        if control & _USES_FLOATS:
            words += [*map(cpu.get, _STACKED_FLOATS), 0]
        else:
            exc_return |= _NO_FLOATS
        if not status & _NUMBER:
            exc_return |= _TO_THREAD | (_TO_PROCESS_STACK if control & _PROCESS_STACK else 0)
        frame = (sp & ~7) - 4 * len(words)
        if not _inside(frame, self._writable.privileged) or frame not in cpu or _inside(frame, self.board.flash):
            self.end(Outcome.CRASHED, f"cannot push an exception's frame at {frame & cpu.mask:#010x}")
        elif not handler & 1 or handler not in cpu:
            self.end(Outcome.CRASHED, f"has no handler for exception {number}")
        else:
            cpu.write(frame, struct.pack(f"<{len(words)}I", *words))
            cpu.set(_SP, frame)
            self._set_status(_THUMB | number)  # this moves to the main stack, and gives the right to write CONTROL
            cpu.set(_CONTROL, control & _UNPRIVILEGED)
            cpu.set(_LR, exc_return)
            cpu.set(_PC, handler)
            self._system.active.append(number)
            self.trace.effort += EXCEPTION_EFFORT
            self.on_exception(suspended_at, handler & ~1)

    def _leave(self) -> None:
        """Returns from an exception: pops the frame that EXC_RETURN points to."""
        cpu, exc_return = self.cpu, self.pc
        stack = arm.UC_ARM_REG_PSP if exc_return & _TO_PROCESS_STACK else arm.UC_ARM_REG_MSP
        frame, size = cpu.get(stack), _BASIC_FRAME if exc_return & _NO_FLOATS else _EXTENDED_FRAME
        data = cpu.read(frame, size)
        if len(data) < size or not self._system.active:
            self.end(Outcome.CRASHED, f"returns from an exception to no frame, at {frame:#010x}", cpu.get(_LR) & ~1)
            return
        words = struct.unpack(f"<{size // 4}I", data)
        resumed_at, status = words[6:8]
        if self._system.active.pop() != scs.NMI:
            cpu.set(arm.UC_ARM_REG_FAULTMASK, 0)
        for register, value in (*zip(_STACKED, words, strict=False), *zip(_STACKED_FLOATS, words[8:], strict=False)):
            cpu.set(register, value)
        cpu.set(stack, frame + size + (4 if status & _PADDED else 0))
        control = cpu.get(_CONTROL) & _UNPRIVILEGED | (0 if exc_return & _NO_FLOATS else _USES_FLOATS)
        cpu.set(_CONTROL, control & ~_UNPRIVILEGED)  # before ARMv8-M, only privileged thread code can choose its stack
        self._set_status(status & ~_PADDED)
        cpu.set(_CONTROL, control | (_PROCESS_STACK if exc_return & _TO_PROCESS_STACK else 0))
        cpu.set(_PC, resumed_at | 1)
        self._allowed.clear()
        self.on_resume(resumed_at & ~1)
        self.serve()

    def read_device(self, address: int, size: int) -> int:
        if address in _BIT_BAND_ALIAS and (bit := self._bit_of(address)):
            return self.cpu.number(bit[0], 1) >> bit[1] & 1
        if address not in scs.REGISTERS:
            return super().read_device(address, size)
        value = self._system.read(address & ~3)
        if address == scs.SYST_CSR:
            value |= super().read_device(address, size) & 1 << 16  # COUNTFLAG
        elif address == scs.SYST_CVR:
            value = super().read_device(address, size) % (self._system.word(scs.SYST_RVR) + 1)
        return value >> 8 * (address & 3) & (1 << 8 * size) - 1

    def write_device(self, address: int, size: int, value: int) -> None:
        if address in _BIT_BAND_ALIAS and (bit := self._bit_of(address)):
            byte = self.cpu.number(bit[0], 1) & ~(1 << bit[1]) | (value & 1) << bit[1]
            self.cpu.write(bit[0], bytes([byte]))
        elif address in scs.REGISTERS:
            self._write_system(address, size, value)
        else:
            super().write_device(address, size, value)

    def _bit_of(self, alias: int) -> tuple[int, int] | None:
        """The byte of RAM and its bit, where the core has bit-banding."""
        offset = alias - system.BIT_BAND_ALIAS
        byte = system.BIT_BAND.start + offset // 32
        return (byte, offset // 4 % 8) if byte in self.cpu and self.board.arch in ("armv7m", "armv7em") else None

    def _write_system(self, address: int, size: int, value: int) -> None:
        if address < scs.CPUID:  # the added routines write the registers from there on too
            self.record(Event(Kind.WRITE, address, value, size))
        self._system.write(address, size, value)
        if address == system.VTOR:
            self.vector_tables.add(value)
        elif address in system.MPU_SETTINGS:
            self._follow_mpu()
        elif self._system.wants_reset:
            self.record(Event(Kind.RESET))
            self.end(Outcome.FINISHED, "asks for a reset")
        elif self._system.pending and self.has_pending():
            self.serve_after_access(address, value)

    def _follow_mpu(self) -> None:
        """Takes over the MPU's new settings. Hooks are slow, so only RAM that is closed to someone gets one."""
        self._writable = self._system.writable
        self._allowed.clear()
        ram = without(self.cpu.mapped, self.board.flash)
        for span in without(ram, [*self._writable.unprivileged, *self._hooked_ram]):
            self.cpu.hook(unicorn.UC_HOOK_MEM_WRITE, self._on_closed_store, span)
            self._hooked_ram = merged([*self._hooked_ram, span])

    def _on_closed_store(self, _unicorn: object, _access: int, address: int, size: int, _value: int, _: object) -> None:
        self.trace.effort += 3
        store = self.cpu.get(_PC), address
        if store not in self._allowed and self.may_store(address, self.cpu.read(address, size)):
            self._allowed.add(store)
        self.after_memory_hook()

    def _is_unprivileged_thread(self) -> bool:
        return bool(self.cpu.get(_CONTROL) & _UNPRIVILEGED) and not self.cpu.get(arm.UC_ARM_REG_IPSR)

    def _is_unprivileged(self) -> bool:
        """Whether the store at pc has no privilege."""
        is_strt = self.cpu.number(self.pc) & 0x0F00_FF90 == 0x0E00_F800  # or strht, or strbt
        return is_strt or self._is_unprivileged_thread()

    def may_store(self, address: int, old_bytes: bytes = b"") -> bool:
        if address in system.PRIVATE_BUS:
            if not self._is_unprivileged():
                return True
            fault = system.BUS_FAULT
        else:
            writable, fault = self._writable, system.MEM_MANAGE
            if _inside(address, writable.unprivileged):
                return True
            if _inside(address, writable.privileged) and not self._is_unprivileged():
                return True
        store = self.pc
        self.stop_for(lambda: self._fault(fault, store, address, old_bytes))
        return False

    def _fault(self, number: int, store: int, address: int, old_bytes: bytes) -> None:
        """Undoes a store that was refused, and raises its fault."""
        self.cpu.write(address, old_bytes)
        registers, is_bus = self._system, number == system.BUS_FAULT
        registers.words[system.CFSR] = registers.word(system.CFSR) | (_PRECISE_BUS_FAULT if is_bus else _DENIED_STORE)
        registers.words[scs.BFAR if is_bus else scs.MMFAR] = address
        taken = self._escalated(number, is_enabled=bool(registers.word(system.SHCSR) >> 12 + number & 1))
        self.refused_store = address
        # Unicorn cannot stop inside an IT block, so a fault there cannot be delivered.
        if self.pc != store or taken is None:
            self.end(Outcome.CRASHED, f"faults on a store to {address:#010x}", store, violation="store")
        else:
            self._enter(taken)
