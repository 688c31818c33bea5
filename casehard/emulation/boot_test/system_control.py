"""A Cortex-M's NVIC, SysTick, system control block and MPU (DDI 0403E, B3; DDI 0553, B10), as registers."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from casehard.isa.thumb import system
from casehard.model.ranges import ADDRESS_SPACE, Range, merged, without

NMI, PENDSV, SYSTICK, FIRST_INTERRUPT = 2, 14, 15, 16
SYST_CSR, SYST_RVR, SYST_CVR = 0xE000_E010, 0xE000_E014, 0xE000_E018
ISER, ICER, ISPR, ICPR, IABR, IPR = 0xE000_E100, 0xE000_E180, 0xE000_E200, 0xE000_E280, 0xE000_E300, 0xE000_E400
CPUID, ICSR, AIRCR, SHPR, HFSR = 0xE000_ED00, 0xE000_ED04, 0xE000_ED0C, 0xE000_ED18, 0xE000_ED2C
MMFAR, BFAR, ID_MMFR0, STIR = 0xE000_ED34, 0xE000_ED38, 0xE000_ED50, 0xE000_EF00
REGISTERS = Range(0xE000_E000, 0xE000_F000)
_REGION_REGISTERS = Range(system.MPU_RBAR, system.MPU_RBAR + 32)  # with their three aliases
_CPUIDS = {"armv6m": 0x410C_C601, "armv7m": 0x412F_C231, "armv7em": 0x410F_C241, "armv8m": 0x410F_D214}
_RESET_KEY, _SYSRESETREQ, _RETTOBASE = 0x05FA, 4, 1 << 11
LOWEST_PRIORITY = 256


class Writable(NamedTuple):
    """Where the MPU lets code with and without privilege store."""

    privileged: tuple[Range, ...]
    unprivileged: tuple[Range, ...]


_EVERYTHING = (Range(0, ADDRESS_SPACE),)


def _region(base: int, settings: int, is_v8: bool) -> tuple[list[Range], bool, bool]:
    """What an MPU region covers, and whether privileged and unprivileged code may write there."""
    if is_v8:
        return [Range(base & -32, (settings | 31) + 1)], not base & 4, base & 6 == 2
    size, access = 2 << (settings >> 1 & 31), settings >> 24 & 7
    eighths = (Range(0, size // 8).shifted((base & -size) + number * size // 8) for number in range(8))
    spans = [span for number, span in enumerate(eighths) if size < 256 or not settings >> 8 + number & 1]
    return spans, access in (1, 2, 3), access == 3


@lru_cache(maxsize=256)
def _writable(control: int, regions: tuple[tuple[int, int], ...], is_v8: bool) -> Writable:
    if not control & 1:
        return Writable(_EVERYTHING, _EVERYTHING)
    privileged, unprivileged = list(_EVERYTHING) if control & 4 else [], list[Range]()
    for base, settings in regions:
        if settings & 1:
            spans, by_privileged, by_anyone = _region(base, settings, is_v8)
            privileged = merged([*privileged, *spans]) if by_privileged else without(privileged, spans)
            unprivileged = merged([*unprivileged, *spans]) if by_anyone else without(unprivileged, spans)
    return Writable(tuple(privileged), tuple(unprivileged))


def _bits(numbers: set[int], address: int) -> int:
    """The word of an NVIC register that has a bit for each of these exceptions."""
    first = FIRST_INTERRUPT + 8 * (address & 0x7C)
    return sum(1 << number - first for number in numbers if first <= number < first + 32)


class SystemControl:
    def __init__(self, arch: str, table: int, regions: int, priority_bits: int) -> None:
        self.enabled: set[int] = set()
        self.pending: set[int] = set()
        self.active: list[int] = []  # the innermost last
        self.wants_reset = False
        self._is_v8, self._priority_mask = arch == "armv8m", 0x0101_0101 * (0xFF00 >> priority_bits & 0xFF)
        self._regions = [[0, 0] for _ in range(regions)]
        self.words = {
            CPUID: _CPUIDS[arch],
            system.VTOR: table,
            system.CCR: 0x200,
            ID_MMFR0: (0x40 if self._is_v8 else 0x30) if regions else 0,
            system.MPU_TYPE: regions << 8,
            system.FPCCR: 0xC000_0000,
        }

    def word(self, address: int) -> int:
        return self.words.get(address, 0)

    @property
    def is_ticking(self) -> bool:
        return self.word(SYST_CSR) & 3 == 3

    @property
    def writable(self) -> Writable:
        regions = tuple((base, settings) for base, settings in self._regions)
        return _writable(self.word(system.MPU_CTRL), regions, self._is_v8)

    def priority(self, number: int) -> int:
        if number <= system.HARD_FAULT:
            return number - 4
        address = IPR + number - FIRST_INTERRUPT if number >= FIRST_INTERRUPT else SHPR + number - 4
        return self.word(address & ~3) >> 8 * (address & 3) & 0xFF

    def group(self, priority: int) -> int:
        """The group priority, which alone decides about preemption."""
        return priority if priority < 0 else priority & -2 << (self.word(AIRCR) >> 8 & 7)

    def preempts(self, number: int, ceiling: int = LOWEST_PRIORITY) -> bool:
        """Whether an exception is more urgent than all that are active, and than `ceiling`."""
        running = min((self.group(self.priority(active)) for active in self.active), default=LOWEST_PRIORITY)
        return self.group(self.priority(number)) < min(running, ceiling)

    def most_urgent(self) -> int | None:
        waiting = (number for number in self.pending if number < FIRST_INTERRUPT or number in self.enabled)
        return min(waiting, key=lambda number: (self.priority(number), number), default=None)

    def _selected_region(self, address: int) -> list[int]:
        number, alias = self.word(system.MPU_RNR), (address - system.MPU_RBAR) // 8
        return self._regions[((number & ~3) + alias if self._is_v8 and alias else number) % len(self._regions)]

    def read(self, address: int) -> int:
        """Reads the register at an aligned address."""
        if ISER <= address < ISPR:
            return _bits(self.enabled, address)
        if ISPR <= address < IPR:
            return _bits(self.pending if address < IABR else set(self.active), address)
        if address in _REGION_REGISTERS and self._regions:
            return self._selected_region(address)[(address - system.MPU_RBAR) // 4 % 2]
        if address == ICSR:
            pending = sum(1 << bit for number, bit in ((PENDSV, 28), (SYSTICK, 26)) if number in self.pending)
            return pending | (_RETTOBASE if len(self.active) <= 1 else 0) | (self.active[-1] if self.active else 0)
        return self.word(address) | (0xFA05_0000 if address == AIRCR else 0)

    def write(self, address: int, size: int, value: int) -> None:
        shift, address = 8 * (address & 3), address & ~3
        value, changed = value << shift, (1 << 8 * size) - 1 << shift
        if ISER <= address < IABR:
            numbers = {FIRST_INTERRUPT + 8 * (address & 0x7C) + bit for bit in range(32) if value >> bit & 1}
            target = self.enabled if address < ISPR else self.pending
            (target.difference_update if ICER <= address < ISPR or address >= ICPR else target.update)(numbers)
        elif address == STIR:
            self.pending.add(FIRST_INTERRUPT + (value & 0x1FF))
        elif address == ICSR:
            self.pending |= {number for number, bit in ((NMI, 31), (PENDSV, 28), (SYSTICK, 26)) if value >> bit & 1}
            self.pending -= {number for number, bit in ((PENDSV, 27), (SYSTICK, 25)) if value >> bit & 1}
        elif address == AIRCR:
            if value >> 16 == _RESET_KEY:
                self.words[AIRCR], self.wants_reset = value & 0x700, bool(value & _SYSRESETREQ)
        elif address in (system.CFSR, HFSR):
            self.words[address] = self.word(address) & ~value
        elif address in system.MPU_REGISTERS:
            self._write_mpu(address, value)
        else:
            is_priority = IPR <= address < IPR + 0x200 or SHPR <= address < system.SHCSR
            self.words[address] = self.word(address) & ~changed | value & (self._priority_mask if is_priority else -1)

    def _write_mpu(self, address: int, value: int) -> None:
        if not self._regions or address == system.MPU_TYPE:
            return
        if address not in _REGION_REGISTERS:
            self.words[address] = value
            return
        is_settings = (address - system.MPU_RBAR) // 4 % 2
        if not is_settings and not self._is_v8 and value & 16:  # VALID: the low bits choose the region
            self.words[system.MPU_RNR] = value & 15
        self._selected_region(address)[is_settings] = value
