"""The routines and tables that masked firmware needs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

from casehard.isa.layout import Address, Data, Label, word
from casehard.isa.riscv import ecr
from casehard.isa.riscv.items import parse
from casehard.passes.masking.items import Source, count_word, rows_with_masks
from casehard.passes.masking.transfers import CALL_ENTRY, RESUME
from casehard.passes.masking.traps import trap_entry
from casehard.rewriter.riscv.lift import RiscVProgram

START, TRAP_ENTRY = "start", "trap_entry"
_ROW = 8

_BOOT = """
    la t0, trap_entry
    ecr.lw emt, -4(t0)
    csrrw t0, mtvec, t0
    li t1, {mtvec}
    sw t0, 0(t1)
    jal ra, function_{entry:x}
    .trap
"""
# t1 holds a pointer to an old entry. The function's mask stands before its new one.
_ENTER_FUNCTION = "lw t1, 4(t2)\necr.lw emb, -4(t1)\njr t1"
_CALL_ENTRY = f"""
    {{bucket}}
    la t3, entry_table
    add t2, t2, t3
    lw t3, 0(t2)
    bne t3, t1, probe
    {_ENTER_FUNCTION}
probe:
    beqz t3, unknown
    addi t2, t2, {_ROW}
    lw t3, 0(t2)
    bne t3, t1, probe
    {_ENTER_FUNCTION}
unknown:
    .trap
"""
_RESUME = f"""
    la t2, resume_table
probe:
    lw t3, 0(t2)
    beq t3, ra, found
    addi t2, t2, {_ROW}
    bnez t3, probe
    .trap
found:
    ecr.lw emb, 4(t2)
    lw ra, 0(t2)
    jr ra
"""


def _entry_rows(entries: Collection[int], bucket_mask: int) -> list[Source]:
    """A hash table with linear probing, which ends in an empty row instead of wrapping round."""
    rows, free = dict[int, int](), 0
    for address in sorted(entries, key=lambda address: (address & bucket_mask, address)):
        row = max(free, (address & bucket_mask) // _ROW)
        rows[row], free = address, row + 1
    total, items = max(free, bucket_mask // _ROW) + 1, list[Source]()
    for old in map(rows.get, range(total)):
        items += [Data(word(old or 0)), Data(word(0) if old is None else Address(("function", old)))]
    return [count_word(total), Label("entry_table"), *items]


def routines(program: RiscVProgram, mtvec: int, entries: Collection[int]) -> dict[str, list[Source]]:
    bucket_mask = _ROW * (1 << len(entries).bit_length()) - _ROW
    bucket = f"andi t2, t1, {bucket_mask}" if bucket_mask < 2048 else f"li t2, {bucket_mask}\nand t2, t2, t1"
    listings = {
        START: "j boot",
        "boot": _BOOT.format(mtvec=mtvec, entry=program.image.entry),
        TRAP_ENTRY: trap_entry(program.trap_vectors, mtvec),
        CALL_ENTRY: _CALL_ENTRY.format(bucket=bucket),
        RESUME: _RESUME,
        "violation_call": ".trap",
        "violation_jump": ".trap",
    }
    found: dict[str, list[Source]] = {name: list(parse(text, ecr.CORE)) for name, text in listings.items()}
    return found | {"entry_table": _entry_rows(entries, bucket_mask)}


def resume_table(sites: Sequence[Hashable]) -> list[Source]:
    return [count_word(len(sites)), Label("resume_table"), *rows_with_masks(sites), Data(word(0))]
