"""The answer of `parts`, for a terminal."""

from __future__ import annotations

from collections.abc import Iterable

from casehard.model.part import Part
from casehard.model.ranges import Range
from casehard.reports.results import PartList


def _size(size: int) -> str:
    return f"{size >> 20}M" if size % (1 << 20) == 0 else f"{size >> 10}K" if size % 1024 == 0 else str(size)


def _ranges(spans: Iterable[Range]) -> str:
    return ", ".join(f"{span.start:#010x}:{_size(span.size)}" for span in spans)


def _unit(part: Part) -> str:
    if not part.family_known:
        return "not known"
    return f"{'PMP' if part.arch.startswith('rv') else 'MPU'}, {part.regions} regions" if part.regions else "none"


def _in_full(part: Part) -> list[str]:
    mirrors = [f"{_ranges([span])} shows {of:#010x}" for span, of in part.mirrors]
    mirrors += [f"{_ranges([span])} shows {of:#010x} in another order" for span, of in part.striped]
    rows = {
        "cores": [", ".join((part.arch, *part.other_cores))],
        "started through": [_ranges(part.core_start)],
        "flash": [_ranges(part.flash) + (", as much as the board has" if part.external_flash else "")],
        "sectors": [f"{_ranges([span])} in {_size(size)}" for span, size in part.sectors],
        "settings": [_ranges(part.settings)],
        "RAM": [_ranges(part.ram)],
        "off at reset": [_ranges(part.off_at_reset)],
        "mirrors": mirrors,
        "protection unit": [_unit(part)],
        "interrupts": [f"at most {part.interrupts}" if part.interrupts else ""],
        "priority levels": [str(part.priority_levels or "")],
        "vectors moved by": [_ranges(part.remap)],
        "more devices": [_ranges(part.devices)],
        "privileged only": [_ranges(part.closed)],
        "ROM": [_ranges(part.rom) + (", which may call back" if part.rom and part.rom_calls_back else "")],
        "the ROM's RAM": [_ranges(part.rom_ram)],
        "read at boot": [_ranges(part.boot_words)],
        "watchdog": ["must be unlocked within 256 bus cycles of a reset" if part.early_watchdog else ""],
        "sources": list(part.sources),
    }
    lines = [part.name]
    for title, texts in rows.items():
        lines += [f"  {'' if number else title:<17}{text}" for number, text in enumerate(texts) if text]
    return lines


def _in_short(part: Part) -> str:
    flash = "external" if part.external_flash else _size(sum(span.size for span in part.flash))
    ram = _size(sum(span.size for span in part.ram))
    return f"{part.name:<28}{part.arch:<9}{flash:>9}{ram:>8}  {_unit(part)}"


def parts_text(result: PartList) -> str:
    """One part in full, or else a line for each."""
    if len(result.parts) == 1:
        lines = _in_full(result.parts[0])
    else:
        lines = [f"{'part':<28}{'core':<9}{'flash':>9}{'RAM':>8}  protection unit", *map(_in_short, result.parts)]
    return "".join(f"{line}\n" for line in lines)
