"""Names and numbers of the integer, floating-point and control registers."""

ZERO, RA, SP, GP, TP, T0, T1, T2 = range(8)
A0, A1 = 10, 11
LINKS = (RA, T0)
SAVED = (8, 9, *range(18, 28))  # s0 to s11
ARGUMENTS = 0xFF << A0
CALLEE_SAVED = sum(1 << register for register in SAVED)
TEMPORARIES = 7 << T0 | 15 << 28


def _series(prefix: str, first: int, last: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(first, last + 1)]


NAMES = (
    "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1",
    *_series("a", 0, 7), *_series("s", 2, 11), *_series("t", 3, 6),
)  # fmt: skip
NUMBERS = {name: number for number, name in enumerate(NAMES)}
FLOAT_NAMES = (*_series("ft", 0, 7), "fs0", "fs1", *_series("fa", 0, 7), *_series("fs", 2, 11), *_series("ft", 8, 11))

# Each address starts a run of consecutive registers, in which a dash is a gap.
_CSR_RUNS = {
    0x000: "ustatus fflags frm fcsr uie utvec - - vstart vxsat vxrm", 0x00F: "vcsr - ssp", 0x015: "seed - jvt",
    0x040: "uscratch uepc ucause utval uip",
    0x100: "sstatus - - - sie stvec scounteren", 0x10A: "senvcfg", 0x114: "sieh", 0x120: "scountinhibit",
    0x140: "sscratch sepc scause stval sip", 0x14D: "stimecmp", 0x150: "siselect sireg - - siph",
    0x15C: "stopei stimecmph", 0x180: "satp srmcfg",
    0x200: "vsstatus - - - vsie vstvec", 0x214: "vsieh", 0x240: "vsscratch vsepc vscause vstval vsip",
    0x24D: "vstimecmp", 0x250: "vsiselect vsireg - - vsiph", 0x25C: "vstopei vstimecmph", 0x280: "vsatp",
    0x300: "mstatus misa medeleg mideleg mie mtvec mcounteren - mvien mvip menvcfg",
    0x310: "mstatush - medelegh midelegh mieh", 0x318: "mvienh mviph menvcfgh", 0x320: "mcountinhibit",
    0x340: "mscratch mepc mcause mtval mip", 0x34A: "mtinst mtval2", 0x350: "miselect mireg - - miph",
    0x35C: "mtopei", 0x5A8: "scontext",
    0x600: "hstatus - hedeleg hideleg hie htimedelta hcounteren hgeie hvien hvictl henvcfg",
    0x612: "hedelegh hidelegh - htimedeltah - - hvienh - henvcfgh", 0x643: "htval hip hvip hviprio1 hviprio2",
    0x64A: "htinst", 0x655: "hviph hviprio1h hviprio2h", 0x680: "hgatp", 0x6A8: "hcontext",
    0x740: "mnscratch mnepc mncause - mnstatus - - mseccfg", 0x757: "mseccfgh",
    0x7A0: "tselect tdata1 tdata2 tdata3 tinfo tcontrol - - mcontext - mscontext",
    0x7B0: "dcsr dpc dscratch0 dscratch1", 0xB00: "mcycle - minstret", 0xB80: "mcycleh - minstreth",
    0xC00: "cycle time instret", 0xC20: "vl vtype vlenb", 0xC80: "cycleh timeh instreth", 0xDA0: "scountovf",
    0xDB0: "stopi", 0xE12: "hgeip", 0xEB0: "vstopi", 0xF11: "mvendorid marchid mimpid mhartid mconfigptr",
    0xFB0: "mtopi",
}  # fmt: skip
# Numbered registers, by the address that number 0 has or would have.
_CSR_FAMILIES = (
    (0x10C, "sstateen{}", range(4)), (0x30C, "mstateen{}", range(4)), (0x31C, "mstateen{}h", range(4)),
    (0x60C, "hstateen{}", range(4)), (0x61C, "hstateen{}h", range(4)),
    (0x3A0, "pmpcfg{}", range(16)), (0x3B0, "pmpaddr{}", range(64)),
    (0x320, "mhpmevent{}", range(3, 32)), (0x720, "mhpmevent{}h", range(3, 32)),
    (0xB00, "mhpmcounter{}", range(3, 32)), (0xB80, "mhpmcounter{}h", range(3, 32)),
    (0xC00, "hpmcounter{}", range(3, 32)), (0xC80, "hpmcounter{}h", range(3, 32)),
)  # fmt: skip
CSR_NAMES = {
    **{csr: name for first, run in _CSR_RUNS.items() for csr, name in enumerate(run.split(), first) if name != "-"},
    **{base + number: name.format(number) for base, name, numbers in _CSR_FAMILIES for number in numbers},
}
CSR_NUMBERS = {name: number for number, name in CSR_NAMES.items()}


def csr_is_privileged(csr: int) -> bool:
    """Whether user mode is barred from this CSR. Bits 9 and 8 of the address give the lowest mode that may use it."""
    return bool(csr & 0x300)
