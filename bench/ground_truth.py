"""What the symbols of a corpus program say of its functions, and how well the lifter matches that."""

from __future__ import annotations

from pathlib import Path

import casehard
from casehard.image.elf import STT_FUNC
from casehard.image.files import load
from casehard.model.ranges import Range, merged


def true_functions(stripped: Path) -> dict[int, int]:
    """Returns each function's address and size, from the symbol table of the unstripped build."""
    symbols = load(stripped.with_name("full.elf")).symbols
    ranked = sorted((symbol for symbol in symbols if symbol.type == STT_FUNC and symbol.section), key=lambda s: s.size)
    return {symbol.value & ~1: symbol.size for symbol in ranked}


def code_bytes(stripped: Path) -> int:
    return sum(
        span.size for span in merged(Range(start, start + size) for start, size in true_functions(stripped).items())
    )


def recall_and_precision(stripped: Path) -> tuple[float, float]:
    truth = true_functions(stripped).keys()
    found = {function.address for function in casehard.inspect(stripped).functions}
    return len(found & truth) / len(truth), len(found & truth) / len(found)
