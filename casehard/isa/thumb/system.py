"""The Cortex-M system address map, and which of its registers firmware may still write."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from casehard.model.ranges import Range, align_down, align_up, common, merged

CODE_REGION = Range(0, 0x2000_0000)
PERIPHERALS = Range(0x4000_0000, 0x6000_0000)
PRIVATE_BUS = Range(0xE000_0000, 0xE010_0000)  # an unprivileged access here always faults
EXTERNAL_BUS = Range(0x6000_0000, 0xE000_0000)
_STATIC_MEMORY_END = 0x7000_0000  # serial and dynamic memories, which lie above, have larger windows
VENDOR_SPACE = Range(0xE010_0000, 0xFFFF_0000)
OUTER_DEVICES = (EXTERNAL_BUS, VENDOR_SPACE)  # the architecture keeps on-chip RAM and flash out of these
# Drivers get these through pointers: an LPC17's GPIO and its bit-band alias, an LPC8's GPIO or an STM32's FMC and
# QUADSPI, an RP2040's SIO, and a Kinetis's fast GPIO.
KNOWN_DEVICES = (
    Range(0x2009_C000, 0x200A_0000),
    Range(0x2338_0000, 0x2340_0000),
    Range(0xA000_0000, 0xA000_8000),
    Range(0xD000_0000, 0xD000_1000),
    Range(0xF800_0000, 0xF810_0000),
)
BIT_BAND = Range(0x2000_0000, 0x2010_0000)
BIT_BAND_ALIAS = 0x2200_0000

VTOR, CCR, SHCSR, CFSR = 0xE000_ED08, 0xE000_ED14, 0xE000_ED24, 0xE000_ED28
MPU_TYPE, MPU_CTRL, MPU_RNR, MPU_RBAR, MPU_RASR = range(0xE000_ED90, 0xE000_EDA4, 4)
MPU_MAIR0 = 0xE000_EDC0
MPU_REGISTERS = Range(MPU_TYPE, 0xE000_EDD0)
MPU_SETTINGS = Range(MPU_CTRL, MPU_REGISTERS.end)
# The MPU and the SAU, and the Non-secure MPU as Secure code sees it.
PROTECTION_UNITS = (Range(MPU_CTRL, 0xE000_EDE4), Range(MPU_CTRL, 0xE000_EDD0).shifted(0x2_0000))
FPCCR = 0xE000_EF34
INTERRUPT_ENABLES = Range(0xE000_E100, 0xE000_E140)  # NVIC_ISER, with one bit for each interrupt

RESET, HARD_FAULT, MEM_MANAGE, BUS_FAULT, SUPERVISOR_CALL = 1, 3, 4, 5, 11
RESERVED_VECTORS = (8, 9, 10, 13)
SECURE_FAULT = 7  # reserved before ARMv8-M, where some boot ROMs want a checksum in it
SYSTEM_VECTORS, MOST_VECTORS = 16, 512
LARGEST_EXCEPTION_FRAME = 112  # with floating-point state and alignment
DEEPEST_NESTING = 18  # sixteen priority levels, HardFault and NMI
_BASIC_FRAME, _ARMV6M_NESTING = 32, 6  # ARMv6-M has four levels

# With no MPU, how far sp may be below the stack's limit: at a call, and at any time.
CHECKED_SLACK_AT_CALL, CHECKED_SLACK = 64, 256


class OpenTo(StrEnum):
    """Which of the firmware's stores may reach a system register."""

    ANY = "any store"
    FIXED = "a fixed address"
    FIXED_OR_MPU = "a fixed address, or any store under `mpu`"
    VECTORS = "any store, in the words that have vectors"


class OpenRegister(NamedTuple):
    name: str
    span: Range
    open_to: OpenTo
    reason: str  # why an attacker may write it


def _row(name: str, start: int, size: int, reason: str, open_to: OpenTo = OpenTo.ANY) -> OpenRegister:
    return OpenRegister(name, Range(start, start + size), open_to, reason)


_ONLY_RAISES = "It only decides when an exception comes, and the dispatcher expects one at any instruction."
_OWN_VALUE = "No stray pointer reaches it, only the firmware's own store."
# All that firmware may write from 0xE0000000 up. The passes, the routines, the verifier and the manual follow it.
ALLOW_LIST = (
    _row("ITM, DWT", 0xE000_0000, 0x2000, "They trace and count. A watchpoint raises an ordinary exception."),
    _row("ICTR, ACTLR, CPPWR", 0xE000_E004, 12, "They tune the pipeline, or make a coprocessor fault."),
    _row("SysTick", 0xE000_E010, 0xF0, _ONLY_RAISES),
    _row("NVIC_ISER", 0xE000_E100, 0x40, "Each interrupt that it enables has a verified vector.", OpenTo.VECTORS),
    _row("NVIC_ICER, ISPR, ICPR, IABR", 0xE000_E180, 0x200, "They disable or pend an interrupt, and enable none."),
    _row("NVIC_IPR", 0xE000_E400, 0x200, "There are records for the deepest nesting that any priorities allow."),
    _row("ICSR", 0xE000_ED04, 4, _ONLY_RAISES),
    _row("AIRCR", 0xE000_ED0C, 4, "A reset runs the boot stub. A frame from another security state is a violation."),
    _row("SCR", 0xE000_ED10, 4, "It only decides when the core sleeps."),
    _row("CCR", CCR, 4, f"{_OWN_VALUE} The report lists what is assumed of its value.", OpenTo.FIXED),
    _row("SHPR", 0xE000_ED18, 12, "As NVIC_IPR."),
    _row("SHCSR", SHCSR, 4, f"{_OWN_VALUE} It has the bits that say which exceptions are active.", OpenTo.FIXED),
    _row("CFSR to AFSR", CFSR, 0x18, "The routines read a status before any handler, and check a fault's address."),
    _row("CSSELR", 0xE000_ED84, 4, "It selects the cache whose size is read."),
    _row("CPACR, NSACR", 0xE000_ED88, 8, "They can cause a fault anywhere, but no proof needs what may be skipped."),
    _row("DHCSR", 0xE000_EDF0, 4, f"{_OWN_VALUE} Only a debugger can enable halting.", OpenTo.FIXED),
    _row("DEMCR", 0xE000_EDFC, 4, _ONLY_RAISES),
    _row("STIR", 0xE000_EF00, 4, "It pends an interrupt, and enables none."),
    _row("FPCCR", FPCCR, 4, f"{_OWN_VALUE} On ARMv8-M, its bit TS is a violation.", OpenTo.FIXED),
    _row("FPDSCR", 0xE000_EF3C, 4, "Floating-point state is data.", OpenTo.FIXED),
    _row("ICIALLU, ICIMVAU", 0xE000_EF50, 12, "Code never changes, so the instruction cache holds nothing stale."),
    _row("DCIMVAC, DCISW", 0xE000_EF5C, 8, "They undo stores, but not to an uncached shadow.", OpenTo.FIXED_OR_MPU),
    _row("DCCMVAU to BPIALL", 0xE000_EF64, 0x18, "They write data back, and lose none."),
    _row("TCM and cache control", 0xE000_EF90, 0x70, f"{_OWN_VALUE} They are part of the memory map.", OpenTo.FIXED),
    _row("TPIU, ETM, CTI", 0xE004_0000, 0x3000, "They send trace out, and write no memory."),
    _row("the vendor's debug registers", 0xE004_4000, 0xB_C000, "They count as peripherals."),
    _row("the vendor's space", VENDOR_SPACE.start, VENDOR_SPACE.size, "It holds peripherals.", OpenTo.FIXED),
)  # fmt: skip


def _open_to(*stores: OpenTo) -> tuple[Range, ...]:
    return tuple(merged(row.span for row in ALLOW_LIST if row.open_to in stores))


# These three leave out INTERRUPT_ENABLES, of which each image opens its own part.
CHECKED_REGISTERS = _open_to(OpenTo.ANY)  # to a store whose address is only known when it runs, under `checks`
INDEXED_REGISTERS = _open_to(OpenTo.ANY, OpenTo.FIXED_OR_MPU)  # the same, under `mpu`
OPEN_REGISTERS = _open_to(OpenTo.ANY, OpenTo.FIXED_OR_MPU, OpenTo.FIXED)  # to a store that names the register
(CACHE_INVALIDATION,) = _open_to(OpenTo.FIXED_OR_MPU)


def chip_selects(spans: Iterable[Range]) -> list[Range]:
    """The windows of the external bus in which these lie. A memory chip repeats all through its window."""
    windows = []
    for span in common(spans, [EXTERNAL_BUS]):
        size = 64 << 20 if span.start < _STATIC_MEMORY_END else 256 << 20
        windows.append(Range(align_down(span.start, size), align_up(span.end, size)))
    return windows


def bit_band_alias(span: Range) -> Range:
    """The words that stand for the bits of `span`. Empty outside the bit-band region."""
    start, end = max(span.start, BIT_BAND.start), min(span.end, BIT_BAND.end)
    if start >= end:
        return Range(0, 0)
    return Range(BIT_BAND_ALIAS + 32 * (start - BIT_BAND.start), BIT_BAND_ALIAS + 32 * (end - BIT_BAND.start))


def guard_budget(guard_size: int) -> tuple[int, int]:
    """How far sp may be below the last stack address touched: at a call, and at any time."""
    most = guard_size - LARGEST_EXCEPTION_FRAME
    return most // 2, most


def deepest_nesting(arch: str, levels: int | None) -> int:
    """How many exceptions can be active at once, given the part's levels of priority where those are known."""
    return _ARMV6M_NESTING if arch == "armv6m" else max(DEEPEST_NESTING, (levels or 0) + 2)


def exception_room(arch: str, exceptions: int, levels: int | None) -> int:
    """The stack that exceptions take when each preempts the one before, ahead of its check of sp.

    Only the first frame can need padding or hold floating-point state.
    """
    first = _BASIC_FRAME + 8 if arch == "armv6m" else LARGEST_EXCEPTION_FRAME
    return first + _BASIC_FRAME * (max(1, min(exceptions, deepest_nesting(arch, levels))) - 1)
