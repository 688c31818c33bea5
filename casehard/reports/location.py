"""The answer of `locate`, for a terminal."""

from __future__ import annotations

from casehard.model.address_map import Place
from casehard.reports.escaping import as_lines, hex_address
from casehard.reports.results import Location

_MEANINGS = {
    Place.CODE: "an instruction of the original",
    Place.PATCHED: "an instruction that hardening changed, or code that it added to one",
    Place.LITERAL: "a literal or jump table that moved with its function",
    Place.ROUTINE: "a routine that hardening added",
    Place.ROUTINE_DATA: "data that hardening added",
    Place.PIN: "a pin: the branch from a function's old address to its moved code",
    Place.LABEL: "the label that lets indirect calls reach a function",
    Place.FILLER: "filler: nothing should run or read it",
    Place.UNMOVED: "data or unused code that has not moved",
}


def location_text(result: Location) -> str:
    old, entry = result.original_address, result.function_address
    distance = f" + {old - entry:#x}" if old is not None and entry is not None and old > entry else ""
    rows = {
        "original": None if old is None else hex_address(old),
        "in": result.name and result.name + distance,
        "source": result.source and f"{result.source.file}:{result.source.line}",
    }
    lines = [f"{hex_address(result.address)} is {_MEANINGS[result.place]}"]
    lines += [f"  {title:<9}{text}" for title, text in rows.items() if text]
    return as_lines(lines)
