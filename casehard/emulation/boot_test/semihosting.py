"""Answers the calls of Arm's "Semihosting for AArch32 and AArch64", which RISC-V shares, as a host with no files."""

from __future__ import annotations

from casehard.emulation.boot_test.cpu import Cpu

_OPEN, _WRITE_CHARACTER, _WRITE_STRING, _WRITE, _READ, _READ_CHARACTER, _IS_CONSOLE = 1, 3, 4, 5, 6, 7, 9
_CLOCK, _TIME, _COMMAND_LINE, _HEAP_INFO, _EXIT, _EXIT_EXTENDED, _ELAPSED, _TICK_RATE = 16, 17, 21, 22, 24, 32, 48, 49
EXITS = (_EXIT, _EXIT_EXTENDED)
_LONGEST_TEXT = 4096


class Host:
    def __init__(self, cpu: Cpu, command_line: bytes) -> None:
        self._cpu, self._command_line = cpu, command_line
        self._word, self._clock = cpu.mask.bit_length() // 8, 0

    def _field(self, block: int, number: int) -> int:
        return self._cpu.number(block + number * self._word, self._word)

    def message(self, call: int, argument: int) -> bytes:
        """What the host gets to see. Addresses are left out, since a stack may have moved."""
        if call == _WRITE_CHARACTER:
            return self._cpu.read(argument, 1)
        if call == _WRITE_STRING:
            return self._cpu.read(argument, _LONGEST_TEXT).partition(b"\0")[0]
        if call == _WRITE:
            return self._cpu.read(self._field(argument, 1), min(self._field(argument, 2), _LONGEST_TEXT))
        if call == _OPEN:
            return self._cpu.read(self._field(argument, 0), min(self._field(argument, 2), _LONGEST_TEXT))
        if call == _EXIT and self._word == 4:
            return argument.to_bytes(4, "little")
        return self._cpu.read(argument, 2 * self._word) if call in EXITS else b""

    def answer(self, call: int, argument: int) -> int:
        """Carries out a call, and returns its result."""
        if call == _OPEN:
            return 1 if self.message(call, argument) == b":tt" else -1
        if call == _READ:
            return self._field(argument, 2)  # all is left over, as at the end of a file
        if call in (_CLOCK, _TIME, _ELAPSED):
            self._clock += 1
            if call != _ELAPSED:
                return self._clock
            self._cpu.write(argument, self._clock.to_bytes(8, "little"))
        elif call == _COMMAND_LINE:
            if len(self._command_line) >= self._field(argument, 1):
                return -1
            self._cpu.write(self._field(argument, 0), self._command_line + b"\0")
            self._cpu.write(argument + self._word, len(self._command_line).to_bytes(self._word, "little"))
        elif call == _HEAP_INFO:
            self._cpu.write(self._field(argument, 0), bytes(4 * self._word))  # zeros leave the linker's choice
        return {_READ_CHARACTER: -1, _IS_CONSOLE: 1, _TICK_RATE: 100}.get(call, 0)
