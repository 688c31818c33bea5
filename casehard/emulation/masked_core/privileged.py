"""Machine mode, after "The RISC-V Instruction Set Manual, Volume II": CSRs, interrupts and traps."""

from __future__ import annotations

from casehard.emulation.masked_core.events import StalledError
from casehard.emulation.masked_core.fetch import EME, EMN, EMT
from casehard.emulation.masked_core.state import MACHINE, USER, WORD, State
from casehard.isa.riscv.ecr import next_mask
from casehard.isa.riscv.machine import MEDELEG, MEPC, MIDELEG, MPP, MPRV, MSCRATCH, MSTATUS, MTVEC, PMP_REGISTERS, SATP

_MISA, _MIE, _MCOUNTEREN, _MCAUSE, _MTVAL, _MIP = 0x301, 0x304, 0x306, 0x342, 0x343, 0x344
_MENVCFG, _MSTATUSH, _MENVCFGH = 0x30A, 0x310, 0x31A
_COUNTER_SETUP, _IDENTITY = range(0x320, 0x340), range(0xF11, 0xF16)
_COUNTERS = frozenset(base + number for base in (0xB00, 0xB80, 0xC00, 0xC80) for number in range(32)) - {0xB01, 0xB81}
_CYCLE, _TIME, _INSTRET, _HIGH_HALF = 0, 1, 2, 0x80
_ENABLED, _WAS_ENABLED, _TIMEOUT_WAIT = 1 << 3, 1 << 7, 1 << 21  # in mstatus
SOFTWARE, TIMER, _EXTERNAL = 3, 7, 11
_INTERRUPT = 1 << 31  # in mcause
_NEVER = 1 << 62  # nanoseconds; firmware turns the timer off by setting it further away than this

# The bits that can be written. The core has no supervisor mode, but start-up code may clear what belongs to it.
_WRITABLE = {
    MSTATUS: _ENABLED | _WAS_ENABLED | MPP | MPRV | _TIMEOUT_WAIT,
    _MIE: 1 << SOFTWARE | 1 << TIMER | 1 << _EXTERNAL,
    **dict.fromkeys((MTVEC, _MCOUNTEREN, MSCRATCH, MEPC, _MCAUSE, _MTVAL, *PMP_REGISTERS), WORD),
    **dict.fromkeys((_MISA, _MIP, SATP, MEDELEG, MIDELEG, _MENVCFG, _MSTATUSH, _MENVCFGH), 0),
    **dict.fromkeys((*_COUNTER_SETUP, *_IDENTITY), 0),
}


class Privileged:
    def __init__(self, state: State, registers: memoryview, masked: bool) -> None:
        self._state, self._registers, self._masked = state, registers, masked
        state.csrs.update(dict.fromkeys(_WRITABLE, 0))
        state.csrs[_MISA] = 1 << 30 | sum(1 << ord(letter) - ord("a") for letter in ("imaux" if masked else "imauc"))

    def allows(self, csr: int, writing: bool) -> bool:
        """Whether the current mode may read, or write, this CSR."""
        state = self._state
        if state.privilege < csr >> 8 & 3 or (writing and csr >> 10 == 3):
            return False
        if csr in _COUNTERS:
            return state.privilege == MACHINE or bool(state.csrs[_MCOUNTEREN] >> csr % 32 & 1)
        return csr in _WRITABLE

    def read(self, csr: int) -> int:
        if csr in _COUNTERS:
            return self._counter(csr % 32) >> (32 if csr & _HIGH_HALF else 0) & WORD
        return self._pending() if csr == _MIP else self._state.csrs[csr]

    def write(self, csr: int, value: int) -> None:
        state = self._state
        if csr in _COUNTERS:
            number, change = csr % 32, value - self.read(csr) << (32 if csr & _HIGH_HALF else 0)
            # The write takes the place of this instruction's own increment.
            state.counter_offsets[number] = state.counter_offsets.get(number, 0) + change - 1
            return
        if csr == MTVEC and value & 2:  # a reserved mode
            return
        if csr == MEPC:
            value &= -4 if self._masked else -2
        if csr == MSTATUS and value & MPP != MPP:
            value &= ~MPP
        state.csrs[csr] = state.csrs[csr] & ~_WRITABLE[csr] | value & _WRITABLE[csr]

    def next_interrupt(self) -> tuple[int, int]:
        """Which interrupt comes next if the firmware changes nothing, and after how many instructions."""
        state = self._state
        if state.privilege == USER or state.csrs[MSTATUS] & _ENABLED:
            enabled = state.csrs[_MIE]
            if state.msip and enabled >> SOFTWARE & 1:
                return SOFTWARE, 0
            if enabled >> TIMER & 1:
                return TIMER, state.until_timer
        return TIMER, _NEVER

    def wait(self) -> None:
        """Carries out `wfi`: lets time pass until the timer's interrupt."""
        state = self._state
        if self._pending() & state.csrs[_MIE]:
            return
        if not state.csrs[_MIE] >> TIMER & 1 or state.until_timer >= _NEVER:
            raise StalledError("wfi waits for an interrupt that cannot come")
        state.slept += state.until_timer - 1  # the instruction itself takes the last nanosecond

    def enter_trap(self, cause: int, value: int, is_interrupt: bool) -> None:
        state, csrs, registers = self._state, self._state.csrs, self._registers
        status = csrs[MSTATUS]
        csrs[MSTATUS] = status & ~(_ENABLED | _WAS_ENABLED | MPP) | (status & _ENABLED) << 4 | state.privilege << 11
        self.write(MEPC, state.pc)
        csrs[_MCAUSE], csrs[_MTVAL] = _INTERRUPT | cause if is_interrupt else cause, value
        slot = 4 * cause if is_interrupt and csrs[MTVEC] & 1 else 0
        state.pc, state.privilege, state.reservation = (csrs[MTVEC] & -4) + slot & WORD, MACHINE, None
        if self._masked:
            registers[EME], registers[EMN] = state.mask, next_mask(state.mask)
            state.mask = registers[EMT] + slot & WORD

    def leave_trap(self) -> None:
        state, status = self._state, self._state.csrs[MSTATUS]
        state.privilege, state.reservation = (status & MPP) >> 11, None
        cleared = _ENABLED | MPP | (MPRV if state.privilege == USER else 0)
        state.csrs[MSTATUS] = status & ~cleared | _WAS_ENABLED | (status & _WAS_ENABLED) >> 4
        state.pc, state.mask = state.csrs[MEPC], self._registers[EME]

    def _pending(self) -> int:
        return self._state.msip << SOFTWARE | (0 if self._state.until_timer else 1 << TIMER)

    def _counter(self, number: int) -> int:
        state = self._state
        counts = {_CYCLE: state.nanoseconds, _TIME: state.mtime, _INSTRET: state.retired}
        return counts[number] + state.counter_offsets.get(number, 0) if number in counts else 0
