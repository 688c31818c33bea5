"""Hardens corpus programs and compares them with their originals."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import casehard
from casehard.image.files import load
from casehard.image.image import STT_FUNC
from casehard.model.ranges import Range, merged
from corpus.boards import BOARDS, MIB


def options_for(board_name: str, **overrides: Any) -> casehard.Options:
    """Uses the board's MPU or PMP, unless an isolation is named. The vendor-style board gets no memory options."""
    board, settings = BOARDS[board_name], dict[str, Any](on_violation="semihost")
    if not board.newlib:
        memories = {
            "flash": [Range(board.flash, board.flash + 2 * MIB)],
            "ram": [Range(board.ram, board.ram + 2 * MIB)],
        }
        settings |= {**memories, "stack": board.stack_size, "facts": board.part}
    else:
        overrides["isolation"] = overrides.get("isolation") or "mpu"
    if board.arch:
        settings["arch"] = board.arch
    return casehard.Options(**settings | overrides)


def true_functions(stripped: Path) -> dict[int, int]:
    """Each function's address and size, from the twin's symbol table."""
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
