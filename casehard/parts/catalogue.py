"""Finds parts by name, in the extract of probe-rs and in our own tables."""

from __future__ import annotations

import re
import tomllib
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from casehard.model.errors import InputError, error_context
from casehard.model.options import Options
from casehard.model.part import Part
from casehard.parts.description import described

Keys = dict[str, Any]
_FOLDER = Path(__file__).parent
_EXTRACT = "cores, memories and sectors: probe-rs 0.32"
_OPTIONAL_PREFIXES = ("", "AT", "M")  # ATSAMD21, MIMXRT1062 and MK64 are often written without
_LONGEST_NAME, _LONGEST_SUFFIX, _MOST_NEAREST = 64, 10, 6
_LINE = re.compile(r"STM32.{4}|SAM\d[A-Z]+\d|(?!32)\d\d")  # a shortened name must keep the number of its line
_BRANDS = {"KINETIS": "MK", "PSOC6": "CY8C6", "TIVA": "TM4C", "PICO": "RP2"}
_NEEDED = ("arch", "flash", "ram")
_ANY = "?"  # stands for a vendor's lower-case x, as in nRF52840_xxAA


def _table(name: str, key: str) -> list[Keys]:
    rows: list[Keys] = tomllib.loads((_FOLDER / name).read_text(encoding="utf-8"))[key]
    return rows


@cache
def _entries() -> dict[str, Keys]:
    """The cores and memories of each part, by its name. Ours replace those of the extract."""
    entries: dict[str, Keys] = {}
    for line in (_FOLDER / "probe-rs.tsv").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            names, cores, *memories = ([] if column == "-" else column.split() for column in line.split("\t"))
            keys: Keys = dict(zip(("flash", "ram", "settings", "sectors"), memories, strict=True))
            keys |= {"arch": cores[0], "other-cores": cores[1:], "source": _EXTRACT}
            entries |= dict.fromkeys(names, keys)
    for group in _table("additions.toml", "group"):
        entries |= {name: group | keys for name, keys in group.pop("parts").items()}
    return entries


@cache
def _families() -> list[tuple[re.Pattern[str], Keys]]:
    """Each row of families.toml, with the pattern for the names that it applies to."""
    return [(re.compile(row.pop("match")), row) for row in _table("families.toml", "family")]


def names() -> list[str]:
    return sorted(_entries(), key=str.upper)


@cache
def named(name: str) -> Part:
    """The part with exactly this name. Each row of its family applies, a later one over an earlier one."""
    rows = [_entries()[name], *(row for pattern, row in _families() if pattern.match(name))]
    keys = {key: value for row in rows for key, value in row.items() if key not in ("source", "more-ram")}
    keys["ram"] = [*keys["ram"], *(span for row in rows for span in row.get("more-ram", ()))]
    keys["settings"] = [span for row in rows for span in row.get("settings", ())]
    sources = tuple(dict.fromkeys(row["source"] for row in rows))
    return described(Part(name=name, arch="", family_known=len(rows) > 1, sources=sources), keys)


def _plain(name: str) -> str:
    """A name in upper case, without punctuation."""
    return re.sub(r"[^A-Z0-9?]", "", name.upper())


@cache
def _patterns() -> dict[str, str]:
    return {name: _plain(name.replace("x", _ANY)) for name in _entries()}


def _agree(word: str, pattern: str) -> bool:
    """Whether the two are alike as far as the shorter goes."""
    return all(theirs in (ours, _ANY) for ours, theirs in zip(word, pattern, strict=False))


def _splits_a_number(text: str, position: int) -> bool:
    """Whether cutting the text at this position would part two digits."""
    return text[position - 1 : position].isdigit() and text[position : position + 1].isdigit()


def _matches(word: str) -> list[str]:
    """The name that `word` is, or else the names that it shortens, or else the longest that it adds a package to."""
    alike = {name: pattern for name, pattern in _patterns().items() if _agree(word, pattern)}
    if exact := [name for name, pattern in alike.items() if len(pattern) == len(word)]:
        return [min(exact, key=lambda name: alike[name].count(_ANY))]
    shorter = [name for name, pattern in alike.items() if 0 < len(word) - len(pattern) <= _LONGEST_SUFFIX]
    if shorter := [name for name in shorter if not _splits_a_number(word, len(alike[name]))]:
        return [max(shorter, key=lambda name: len(alike[name]))]
    longer = [name for name, pattern in alike.items() if len(pattern) > len(word)]
    is_whole_line = _LINE.search(word) and not all(_splits_a_number(alike[name], len(word)) for name in longer)
    return longer if is_whole_line else []


def _size(part: Part) -> tuple[int, int]:
    return sum(span.size for span in part.ram), sum(span.size for span in part.flash)


def variants(name: str) -> list[Part]:
    """The parts that a name may stand for, with the smallest first. Raises InputError if there is none."""
    word = _plain(name[:_LONGEST_NAME].replace(_ANY, ""))
    for prefix in _OPTIONAL_PREFIXES if word else ():
        if found := _matches(prefix + word):
            return sorted(map(named, found), key=_size)
    raise InputError(f"unknown part {name!r:.70}; {nearest(name)}, and a policy's [part] can describe any other")


def choices(options: Options) -> list[Part]:
    """The parts that the options may mean, with the smallest first. Empty where they give none."""
    if options.facts:
        return [options.facts]
    if options.part is None and not options.part_keys:
        return []
    if options.part is None and (missing := [key for key in _NEEDED if key not in options.part_keys]):
        raise InputError(f"part.{missing[0]}: missing; give it, or name a part to start from in target.part")
    found = [Part(name="the policy's part", arch="")] if options.part is None else variants(options.part)
    if not options.part_keys:
        return found
    with error_context("part"):
        stated = (replace(part, family_known=True, sources=(*part.sources, "the policy")) for part in found)
        return [described(part, options.part_keys) for part in stated]


def _shared_start(one: str, other: str) -> int:
    return max(length for length in range(len(one) + 1) if other.startswith(one[:length]))


def nearest(name: str) -> str:
    """A clause for an error message, with the names that are most like this one."""
    word = _plain(name[:_LONGEST_NAME])
    known = {_plain(name): name for name in names()}
    close = get_close_matches(word, known, n=len(known), cutoff=0.3)
    close = sorted(close, key=lambda plain: -_shared_start(word, plain))[:_MOST_NEAREST]
    listed = f"the nearest are {', '.join(known[plain] for plain in close)}; " if close else ""
    return f"{listed}`casehard parts WORD` searches the names"


def search(word: str) -> list[Part]:
    """The parts whose names or brands hold `word`, or else those that it stands for."""
    plain = _plain(word)
    branded = tuple(start for brand, start in _BRANDS.items() if plain.startswith(brand))
    found = [name for name in names() if plain in _plain(name) or name.startswith(branded)] if plain or not word else []
    return list(map(named, found)) or variants(word)
