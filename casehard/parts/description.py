"""Builds a part from its keys, as the tables and a policy's [part] write them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from casehard.model.errors import InputError
from casehard.model.part import Mirror, Part, Sectors
from casehard.model.ranges import ADDRESS_SPACE, Range, common, merged, parse_range, parse_size, without

_RANGE_KEYS = (
    "core_start", "flash", "settings", "ram", "devices", "closed", "remap", "rom", "boot_words", "off_at_reset",
)  # fmt: skip


def _range(text: str) -> Range:
    span = parse_range(text)
    if not span.start < span.end <= ADDRESS_SPACE:
        raise InputError(f"the range {text!r} is empty, or reaches past 32-bit addresses")
    return span


def _mirror(text: str) -> Mirror:
    span, equals, of = text.partition("=")
    if not equals:
        raise InputError(f"{text!r} is not ORIGIN:LENGTH=ADDRESS, such as 0x00800000:64K=0x20000000")
    mirror = Mirror(_range(span), parse_size(of))
    if mirror.span.overlaps(mirror.shown):
        raise InputError(f"the mirror {text!r} overlaps what it shows")
    return mirror


def _sectors(text: str) -> Sectors:
    span, slash, size = text.partition("/")
    if not slash or not parse_size(size):
        raise InputError(f"{text!r} is not ORIGIN:LENGTH/SIZE, such as 0x08000000:64K/1K")
    return Sectors(_range(span), parse_size(size))


def _rom_ram(text: str, ram: tuple[Range, ...]) -> Range:
    """Reads a range of the ROM's RAM. A negative size stands for the end of the lowest bank."""
    if text.startswith("-") and ram:
        return Range(ram[0].end - parse_size(text[1:]), ram[0].end)
    return _range(text)


def _clipped(mirrors: Iterable[Mirror], memory: list[Range]) -> tuple[Mirror, ...]:
    """The mirrors, cut down to the memory that this part has.

    A family's mirror is as large as its largest member needs.
    """
    return tuple(
        Mirror(piece.shifted(mirror.span.start - mirror.of), piece.start)
        for mirror in mirrors
        for piece in common([mirror.shown], memory)
    )


def described(part: Part, keys: Mapping[str, Any]) -> Part:
    """`part`, with the given keys in place of its own. Raises InputError for a value that cannot be read."""
    fields: dict[str, Any] = {key.replace("-", "_"): value for key, value in keys.items()}
    fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    for name in fields.keys() & _RANGE_KEYS:
        fields[name] = tuple(merged(map(_range, fields[name])))
    for name, read in (("mirrors", _mirror), ("striped", _mirror), ("sectors", _sectors)):
        if name in fields:
            fields[name] = tuple(map(read, fields[name]))
    if "rom_ram" in fields:
        fields["rom_ram"] = tuple(_rom_ram(text, fields.get("ram", part.ram)) for text in fields["rom_ram"])
    part = replace(part, **fields)

    mirrored = [mirror.span for mirror in (*part.mirrors, *part.striped)]
    flash, ram = without(part.flash, mirrored), without(part.ram, mirrored)
    if both := common(flash, ram):
        raise InputError(f"{both[0]} is both flash and RAM")
    if both := common(part.devices, [*flash, *ram, *mirrored]):
        raise InputError(f"{both[0]} is both memory and a device")
    return replace(
        part,
        flash=tuple(flash),
        ram=tuple(ram),
        mirrors=_clipped(part.mirrors, [*flash, *ram]),
        striped=_clipped(part.striped, ram),
        sectors=tuple(Sectors(piece, size) for span, size in part.sectors for piece in common([span], flash)),
        off_at_reset=tuple(common(part.off_at_reset, ram)),
    )
