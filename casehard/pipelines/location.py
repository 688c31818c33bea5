"""`locate`: leads from an address in a hardened image back to the original."""

from __future__ import annotations

import os
from pathlib import Path

from casehard.image import files
from casehard.image.elf import STT_FUNC, STT_OBJECT
from casehard.image.image import Image
from casehard.image.source_lines import source_lines
from casehard.model import address_map
from casehard.model.address_map import AddressMap, Area, Place
from casehard.model.errors import InputError, error_context
from casehard.pipelines.common import PathLike, read_hardened_elf
from casehard.reports.results import Location


def _open(path: PathLike) -> tuple[Image, AddressMap]:
    name, image = os.fspath(path), read_hardened_elf(path).image
    if (section := image.section(address_map.SECTION)) is None:
        why = f"it is not hardened, is masked, holds enclaves, is an object, or lost {address_map.SECTION}"
        raise InputError(f"{name} has no address map: {why}")
    with error_context(name):
        return image, AddressMap.from_bytes(section.data)


def _open_original(path: PathLike, addresses: AddressMap) -> Image:
    original = files.load(Path(path))
    if original.digest(addresses.old_code) != addresses.digest:
        raise InputError(f"{os.fspath(path)} holds other code than the image that was hardened")
    return original


def _function_name(entry: int, image: Image, addresses: AddressMap, original: Image | None) -> str:
    """The name of the function with this old address. In the hardened image, its symbol has followed its code."""
    if original and entry in original.function_names:
        return original.function_names[entry]
    starts = (area.start for area in addresses.areas if area.place is Place.CODE and area.owner == entry)
    return image.function_names.get(next(starts, -1), f"function_{entry:08x}")


def _symbol_at(image: Image, address: int) -> str | None:
    for symbol in image.symbols:
        start = symbol.value & ~1 if symbol.type == STT_FUNC else symbol.value
        if symbol.type in (STT_FUNC, STT_OBJECT) and 0 <= address - start < symbol.size:
            return symbol.name
    return None


def locate(path: PathLike, address: int, original_path: PathLike | None) -> Location:
    """Finds the area that holds the address, and from it the old address, the name and the source line."""
    image, addresses = _open(path)
    original = None if original_path is None else _open_original(original_path, addresses)
    area = addresses.area_at(address)
    if area is None and not any(address in part.loaded or address in part.running for part in image.segments):
        raise InputError(f"{os.fspath(path)} holds nothing at {address:#010x}")
    _, _, place, owner = area or Area(address, 1, Place.UNMOVED, None)
    entry = owner if isinstance(owner, int) else None
    name = _function_name(owner, image, addresses, original) if isinstance(owner, int) else owner
    old = entry if place is Place.PIN else None
    if place is Place.CODE and (origin := addresses.origin(address)):
        old, place = origin[0], Place.PATCHED if origin[1] else place
    elif place is Place.UNMOVED:
        old, name = address, _symbol_at(original or image, address)
    if place in (Place.CODE, Place.PATCHED) and name is None and original and old is not None:
        name = _symbol_at(original, old)
    source = source_lines(original, [old]).get(old) if original and old is not None else None
    return Location(os.fspath(path), address, place, old, name, entry, source)
