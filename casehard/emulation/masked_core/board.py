"""The address map of QEMU's `virt` board: RAM, and as much of each device as bare-metal firmware needs."""

from __future__ import annotations

from collections.abc import Callable

from casehard.emulation.masked_core.events import Cause, StalledError, TrapError
from casehard.emulation.masked_core.memory import Memory, in_ram
from casehard.emulation.masked_core.state import State

_FINISHER, _MSIP, _MTIMECMP, _MTIME, _PLIC, _UART = 0x10_0000, 0x200_0000, 0x200_4000, 0x200_BFF8, 0xC00_0000, 1 << 28
_DEVICES = ((_FINISHER, 0x1000), (_MSIP, 0xC000), (_PLIC, 0x60_0000), (_UART, 8))
_FAIL, _PASS, _RESET = 0x3333, 0x5555, 0x7777
_LINE_CONTROL, _DIVISOR_LATCH = _UART + 3, 0x80
_UART_CONSTANTS = {_UART: 0, _UART + 2: 0x01, _UART + 5: 0x60}  # no input, no interrupt, and ready to send


def _is_device(address: int, size: int) -> bool:
    return any(start <= address <= start + length - size for start, length in _DEVICES)


def _with_part(whole: int, offset: int, size: int, part: int) -> int:
    return (whole & ~((1 << 8 * size) - 1 << 8 * offset) | part << 8 * offset) % (1 << 64)


class Board:
    def __init__(self, state: State, memory: Memory, console: Callable[[bytes], object]) -> None:
        self._state, self._memory, self._console = state, memory, console

    def load(self, address: int, size: int) -> int:
        if in_ram(address, size):
            return int.from_bytes(self._memory.read(address, size), "little")
        if not _is_device(address, size):
            raise TrapError(Cause.LOAD_ACCESS_FAULT, address)
        state = self._state
        for start, value in ((_MSIP, state.msip), (_MTIMECMP, state.mtimecmp), (_MTIME, state.mtime)):
            if 0 <= address - start < 8:
                return value >> 8 * (address - start) & (1 << 8 * size) - 1
        if address in _UART_CONSTANTS:
            return _UART_CONSTANTS[address]
        return int.from_bytes(bytes(state.device_bytes.get(address + i, 0) for i in range(size)), "little")

    def store(self, address: int, size: int, value: int) -> None:
        value &= (1 << 8 * size) - 1
        if in_ram(address, size):
            self._memory.write(address, value.to_bytes(size, "little"))
        elif _is_device(address, size):
            self._store_to_device(address, size, value)
        else:
            raise TrapError(Cause.STORE_ACCESS_FAULT, address)

    def _store_to_device(self, address: int, size: int, value: int) -> None:
        state = self._state
        if address == _FINISHER:
            self._finish(value & 0xFFFF, value >> 16)
        elif address == _MSIP:
            state.msip = value & 1
        elif 0 <= address - _MTIMECMP < 8:
            state.mtimecmp = _with_part(state.mtimecmp, address - _MTIMECMP, size, value)
        elif 0 <= address - _MTIME < 8:
            state.mtime_offset += _with_part(state.mtime, address - _MTIME, size, value) - state.mtime
        elif address == _UART and not state.device_bytes.get(_LINE_CONTROL, 0) & _DIVISOR_LATCH:
            self._console(bytes([value & 0xFF]))
        elif address >= _PLIC:
            state.device_bytes.update(enumerate(value.to_bytes(size, "little"), address))

    def _finish(self, command: int, status: int) -> None:
        if command == _RESET:
            raise StalledError("the firmware asks for a reset, which the model does not do")
        if command in (_PASS, _FAIL):
            self._state.exit_status = status & 0xFF if command == _FAIL else 0
