"""Which AArch32 instructions need privilege, and what they change."""

from __future__ import annotations

import re

from casehard.isa.summary import CHANGES_MODE, PRIVILEGED, SETS_PROTECTION

_WRITES_STATE = PRIVILEGED | CHANGES_MODE
_TRANSFERS = ("mcr", "mrc", "mcrr", "mrrc")
NAMES = frozenset({*_TRANSFERS, "msr", "mrs", "vmsr", "vmrs", "cps", "cpsid", "cpsie", "setpan", "smc", "hvc"})

# Coprocessor registers are written as `coprocessor opc1 CRn CRm opc2`, or `coprocessor opc1 CRm` with 64 bits.
_USER_WRITES = re.compile(r"p15 0 (c13 c0 2|c7 c5 4|c7 c10 [45])")  # TPIDRURW and the barriers
_USER_READS = re.compile(r"p15 (0 c13 c0 [23]|0 c14 c0 0|[01] c14)")  # thread IDs and the generic timer's count
_MAINTENANCE = re.compile(r"p15 \d c[78] c\d+ \d")  # of caches and TLBs, which changes no setting
_PROTECTION = re.compile(
    r"""p15\ (
        [04]\ c1\ c0\ 0                 # SCTLR, HSCTLR
      | [04]\ c2\ c[01]\ [0-3]          # TTBR0, TTBR1, TTBCR, HTCR, VTCR
      | \d\ c2                          # the 64-bit TTBRs
      | 0\ c3\ c0\ 0                    # DACR
      | [0145]\ c6\ c[1-9]\d?\ \d       # PMSA regions and their selector; c0 holds fault addresses
    )""",
    re.VERBOSE,
)


def _coprocessor_traits(name: str, operands: str) -> int:
    if not operands.startswith(("p14", "p15")):
        return 0
    register = " ".join(part.lstrip("#") for part in operands.split(", ") if re.match(r"[#cp]\d", part))
    if name in ("mrc", "mrrc"):
        return 0 if _USER_READS.fullmatch(register) else PRIVILEGED
    if _USER_WRITES.fullmatch(register):
        return 0
    if _MAINTENANCE.fullmatch(register):
        return PRIVILEGED
    return _WRITES_STATE | SETS_PROTECTION if _PROTECTION.fullmatch(register) else _WRITES_STATE


def system_traits(name: str, operands: str) -> int:
    """The traits of one of the system instructions in NAMES."""
    if name in _TRANSFERS:
        return _coprocessor_traits(name, operands)
    first, _, second = operands.partition(", ")
    if name in ("mrs", "vmrs"):
        return 0 if second in ("apsr", "cpsr", "fpscr") else PRIVILEGED
    if name in ("msr", "vmsr"):
        return 0 if re.fullmatch(r"apsr\w*|cpsr_[fs]+|fpscr", first) else _WRITES_STATE
    return PRIVILEGED if name in ("smc", "hvc") else _WRITES_STATE
