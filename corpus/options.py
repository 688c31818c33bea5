"""The options with which firmware for each board is hardened."""

from __future__ import annotations

from typing import Any

import casehard
from casehard.model.ranges import Range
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
