"""Renews casehard/parts/probe-rs.tsv from the crate probe-rs. Run it with `make parts`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from casehard.model.ranges import Range, common, merged
from corpus.recipes import CACHE, crate

VERSION = "0.32.0"
EXTRACT = Path(__file__).parents[1] / "casehard/parts/probe-rs.tsv"
HEADER = f"""\
# Extracted by `make parts` from targets/*.yaml of the crate probe-rs {VERSION} (https://probe.rs), by the probe-rs
# authors. It is licensed under MIT or Apache-2.0, and used here under MIT: see probe-rs.LICENSE.
# Do not edit: families.toml corrects and completes it.
# names\tcores\tflash\tRAM\tother non-volatile memory\tsectors
"""
CORES = {"armv6m": "armv6m", "armv7m": "armv7m", "armv7em": "armv7em", "armv8m": "armv8m", "riscv": "rv32"}
SMALLEST_FLASH = 4096  # what is no larger holds configuration words, unless the part boots from it
Table = dict[str, Any]


class Loader(yaml.CSafeLoader):
    """Keeps a tag such as !Ram as the mapping's `kind`."""


def _tagged(loader: Loader, tag: str, node: yaml.Node) -> Table | None:
    return {**loader.construct_mapping(node, deep=True), "kind": tag} if isinstance(node, yaml.MappingNode) else None


def _span(table: Table) -> Range:
    return Range(table["start"], table["end"])


def _written(span: Range) -> str:
    return f"{span.start:#x}:{f'{span.size >> 10}K' if span.size % 1024 == 0 else span.size}"


def _sectors(family: Table, variant: Table, flash: list[Range]) -> Iterator[str]:
    """Takes the sectors from the first flashing algorithm that covers each piece of flash, default ones first."""
    algorithms = {algorithm["name"]: algorithm for algorithm in family.get("flash_algorithms", ())}
    named = [algorithms[name] for name in variant.get("flash_algorithms", ())]
    done: list[Range] = []
    for algorithm in sorted(named, key=lambda algorithm: not algorithm.get("default")):
        whole, sectors = _span(algorithm["flash_properties"]["address_range"]), algorithm["flash_properties"]["sectors"]
        if any(map(whole.overlaps, done)):
            continue
        done.append(whole)
        edges = [*(whole.start + sector["address"] for sector in sectors), whole.end]
        for sector, (start, end) in zip(sectors, pairwise(edges), strict=True):
            yield from (f"{_written(span)}/{sector['size']:#x}" for span in common([Range(start, end)], flash))


def _facts(family: Table, variant: Table) -> str | None:
    """Returns the columns behind the names, or None for a part that has no core which casehard hardens for."""
    cores = [CORES.get(core["type"]) for core in variant["cores"]]
    if not all(cores):
        return None
    first = variant["cores"][0]["name"]
    regions = [region for region in variant["memory_map"] if first in region["cores"]]
    stored = [region for region in regions if region["kind"] == "Nvm" and not region.get("is_alias")]
    booted = [_span(region["range"]) for region in stored if region.get("access", {}).get("boot")]
    others = [span for region in stored if (span := _span(region["range"])) not in booted]
    flash = merged(booted or (span for span in others if span.size > SMALLEST_FLASH))
    settings = merged(span for span in others if span.size <= SMALLEST_FLASH)
    ram = merged(_span(region["range"]) for region in regions if region["kind"] == "Ram")
    if not ram or max(span.end for span in (*flash, *ram)) > 1 << 32:
        return None
    columns = [cores, *(map(_written, spans) for spans in (flash, ram, settings)), _sectors(family, variant, flash)]
    return "\t".join(" ".join(column) or "-" for column in columns)


def main() -> None:
    Loader.add_multi_constructor("!", _tagged)
    CACHE.mkdir(parents=True, exist_ok=True)
    lines = []
    for path in sorted(crate("probe-rs", VERSION).glob("targets/*.yaml")):
        family = yaml.load(path.read_text(), Loader)
        alike: dict[str, list[str]] = {}
        for variant in family["variants"]:
            if facts := _facts(family, variant):
                alike.setdefault(facts, []).append(variant["name"].replace(" ", "_"))
        lines += [f"{' '.join(names)}\t{facts}\n" for facts, names in alike.items()]
    EXTRACT.write_text(HEADER + "".join(lines))


if __name__ == "__main__":
    main()
