"""The Cortex-M system address map, and which of its registers firmware may still write."""

from collections.abc import Iterable

from casehard.model.ranges import Range, align_down, align_up, common, without

CODE_REGION = Range(0, 0x2000_0000)
PERIPHERALS = Range(0x4000_0000, 0x6000_0000)
PRIVATE_BUS = Range(0xE000_0000, 0xE010_0000)  # an unprivileged access here always faults
EXTERNAL_BUS = Range(0x6000_0000, 0xE000_0000)
_STATIC_MEMORY_END = 0x7000_0000  # serial and dynamic memories, which lie above, have larger windows
VENDOR_SPACE = Range(0xE010_0000, 0xFFFF_0000)
OUTER_DEVICES = (EXTERNAL_BUS, VENDOR_SPACE)  # the architecture keeps on-chip RAM and flash out of these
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

RESET, HARD_FAULT, MEM_MANAGE, BUS_FAULT, SUPERVISOR_CALL = 1, 3, 4, 5, 11
RESERVED_VECTORS = (8, 9, 10, 13)
SECURE_FAULT = 7  # reserved before ARMv8-M, where some boot ROMs want a checksum in it
SYSTEM_VECTORS, MOST_VECTORS = 16, 512
LARGEST_EXCEPTION_FRAME = 112  # with floating-point state and alignment
DEEPEST_NESTING = 18  # sixteen priority levels, HardFault and NMI
_BASIC_FRAME, _ARMV6M_NESTING = 32, 6  # ARMv6-M has four levels

# With no MPU, how far sp may be below the stack's limit: at a call, and at any time.
CHECKED_SLACK_AT_CALL, CHECKED_SLACK = 64, 256

# Open to a store whose address is only known when it runs.
INDEXED_REGISTERS = (
    Range(0xE000_0000, 0xE000_2000),  # ITM and DWT, up to the flash patch unit
    Range(0xE000_E000, VTOR),  # SysTick, NVIC and ICSR
    Range(VTOR + 4, CCR),  # AIRCR and SCR
    Range(CCR + 4, SHCSR),  # handler priorities
    Range(SHCSR + 4, MPU_TYPE),  # fault status and CPACR
    Range(0xE000_EDFC, 0xE000_EF04),  # DEMCR and STIR
    Range(0xE000_EF50, 0xE000_EF7C),  # cache maintenance
    Range(0xE004_0000, 0xE004_3000),  # trace output, up to the Micro Trace Buffer, which writes to RAM
    Range(0xE004_4000, 0xE010_0000),  # the vendor's debug registers
)
# Only an MPU can make the shadow write-through. Without one, these would bring back what it held before.
CACHE_INVALIDATION = Range(0xE000_EF5C, 0xE000_EF64)
CHECKED_REGISTERS = tuple(without(INDEXED_REGISTERS, [CACHE_INVALIDATION]))
# Open to a store that names the register.
OPEN_REGISTERS = (
    *INDEXED_REGISTERS,
    Range(CCR, CCR + 4),
    Range(SHCSR, SHCSR + 4),
    Range(0xE000_EDF0, 0xE000_EDF4),  # DHCSR
    Range(FPCCR, FPCCR + 4),
    Range(0xE000_EF3C, 0xE000_EF40),  # FPDSCR
    Range(0xE000_EF90, 0xE000_F000),  # tightly coupled memory and cache control
    VENDOR_SPACE,
)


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


def deepest_nesting(arch: str) -> int:
    """How many exceptions can be active at once."""
    return _ARMV6M_NESTING if arch == "armv6m" else DEEPEST_NESTING


def exception_room(arch: str, exceptions: int) -> int:
    """The stack that exceptions take when each preempts the one before, ahead of its check of sp.

    Only the first frame can need padding or hold floating-point state.
    """
    first = _BASIC_FRAME + 8 if arch == "armv6m" else LARGEST_EXCEPTION_FRAME
    return first + _BASIC_FRAME * (max(1, min(exceptions, deepest_nesting(arch))) - 1)
