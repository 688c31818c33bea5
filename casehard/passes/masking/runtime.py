"""The routines and tables that masked firmware needs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

from casehard.isa.layout import Address, Data, Label, word
from casehard.isa.riscv import ecr
from casehard.isa.riscv.items import parse
from casehard.passes.masking.items import Source, rows_with_masks
from casehard.passes.masking.transfers import CALL_ENTRY, RESUME
from casehard.passes.masking.traps import Traps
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
_RESUME = "ecr.lw emb, 4(t2)\nlw ra, 0(t2)\njr ra"


def _search(key: str, rows: int, found: str) -> str:
    """Tries the row at t2 and those behind it. With no loop, the code itself says which rows it can reach."""
    more = f"addi t2, t2, {_ROW}\nlw t3, 0(t2)\nbeq t3, {key}, found\n" * (rows - 1)
    listing = f"lw t3, 0(t2)\nbne t3, {key}, more\n{found}\nmore:\n{more}.trap\n"
    return f"{listing}found:\n{found}" if rows > 1 else listing


def _entry_lookup(entries: Collection[int]) -> tuple[str, list[Source]]:
    """The routine that finds a function by its old address, and its table.

    That is a hash table with linear probing, which runs on at its end instead of wrapping round.
    """
    buckets = 2 * len(entries) | 1
    rows, free, probes = dict[int, int](), 0, 1
    for bucket, address in sorted((address % buckets, address) for address in entries):
        row = max(free, bucket)
        rows[row], free, probes = address, row + 1, max(probes, row - bucket + 1)
    table = list[Source]()
    for old in map(rows.get, range(buckets + probes - 1)):
        table += [Data(word(old or 0)), Data(word(0) if old is None else Address(("function", old)))]
    first_row = f"li t2, {buckets}\nremu t2, t1, t2\nslli t2, t2, 3\nla t3, entry_table\nadd t2, t2, t3\n"
    return first_row + _search("t1", probes, _ENTER_FUNCTION), table


def routines(
    program: RiscVProgram, traps: Traps, entries: Collection[int], sites: Sequence[Hashable]
) -> dict[str, list[Source]]:
    """The added routines and tables, by name.

    `entries` may be called by pointer, and `longjmp` may resume at `sites`.
    """
    lookup, entry_table = _entry_lookup(entries)
    listings = {
        START: "j boot",
        "boot": _BOOT.format(mtvec=traps.mtvec, entry=program.image.entry),
        TRAP_ENTRY: traps.entry(program.trap_vectors),
        CALL_ENTRY: lookup,
        RESUME: f"la t2, resume_table\n{_search('ra', len(sites), _RESUME)}" if sites else ".trap",
        "violation_call": ".trap",
        "violation_jump": ".trap",
    }
    tables = {"entry_table": entry_table, "resume_table": rows_with_masks(sites)}
    code: dict[str, list[Source]] = {name: list(parse(text, ecr.CORE)) for name, text in listings.items()}
    return code | {name: [Label(name), *rows] for name, rows in tables.items()}
