"""Finds the function of the firmware that handles violations."""

from __future__ import annotations

from casehard.model.errors import InputError
from casehard.model.options import ACTIONS
from casehard.model.ranges import parse_size
from casehard.rewriter.program import Program


def hook_address(program: Program, action: str) -> int:
    named = [symbol.value & ~1 for symbol in program.image.symbols if symbol.name == action and symbol.section]
    if not named and not action[:1].isdigit():
        raise InputError(f"--on-violation {action!r} is not {', '.join(ACTIONS)}, an address, or a symbol of the image")
    address = named[0] if named else parse_size(action) & ~1
    if address not in program.functions:
        raise InputError(f"--on-violation {action}: no function that can be called starts at {address:#010x}")
    return address
