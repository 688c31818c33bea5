"""Which A64 system instructions need privilege, and what they change. Registers are told by their bits."""

from __future__ import annotations

from casehard.isa.summary import CHANGES_MODE, PIVOTS, PRIVILEGED, SETS_PROTECTION, STORES, WRITES

_EL0 = 3  # the op1 of what a program may use without privilege
# As (CRn, CRm, op2), with op0 = 3.
_EL0_BARRED = {(4, 2, 1), (4, 5, 0), (4, 5, 1)}  # DAIF, unless SCTLR.UMA is set; DSPSR and DLR
_EL0_READ_ONLY = {(13, 0, 3), (14, 0, 0), (9, 14, 0)}  # TPIDRRO, CNTFRQ and PMUSERENR
_PROTECTION = {
    (1, 0, 0), (1, 0, 3),  # SCTLR, SCTLR2
    (1, 1, 0),  # HCR, SCR
    (2, 0, 0), (2, 0, 1), (2, 0, 2), (2, 0, 3),  # TTBR0, TTBR1, TCR, TCR2
    (10, 2, 0),  # MAIR
    (6, 1, 1), (6, 2, 1),  # PRENR, PRSELR
    *((6, crm, op2) for crm in range(8, 16) for op2 in (0, 1, 4, 5)),  # PRBAR, PRLAR
}  # fmt: skip
_STAGE_TWO = {(2, 1, 0), (2, 1, 2), (2, 6, 0), (2, 6, 2)}  # VTTBR, VTCR and their secure forms; at EL1, PAC keys
_EL2 = 4


def is_system(word: int) -> bool:
    return word >> 22 == 0b11_0101_0100


def system_traits(word: int, name: str, operands: str) -> int:
    """The traits of an instruction for which `is_system` holds."""
    op0, op1 = word >> 19 & 3, word >> 16 & 7
    register = (word >> 12 & 15, word >> 8 & 15, word >> 5 & 7)
    pivots = PIVOTS if operands.startswith("spsel") else 0  # it selects another sp
    if op0 == 0:  # hints, barriers, and `msr` of a constant to a field of PSTATE
        if name != "msr" or (op1 == _EL0 and not operands.startswith("daif")):
            return 0
        return PRIVILEGED | CHANGES_MODE | pivots
    if op0 == 1:  # maintenance of caches and TLBs
        zeroes_memory = name == "dc" and operands.startswith(("zva", "gzva", "gva"))
        return (0 if op1 == _EL0 else PRIVILEGED) | (STORES | WRITES if zeroes_memory else 0)
    open_to_el0 = op1 == _EL0 and register not in _EL0_BARRED
    if name == "mrs":
        return 0 if open_to_el0 else PRIVILEGED
    if open_to_el0 and register not in _EL0_READ_ONLY:
        return 0
    protects = op0 == 3 and (register in _PROTECTION or (op1 == _EL2 and register in _STAGE_TWO))
    return PRIVILEGED | CHANGES_MODE | (SETS_PROTECTION if protects else 0) | pivots
