"""Bytes with no addresses: a raw image, or the payload of a plain DFU file."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from casehard.image import base_address, opaque, signed
from casehard.image.checksums import RP2040_FLASH, has_rp2040_second_stage
from casehard.image.image import MOST_LOADED, Image, bare_image
from casehard.image.imx_boot import find_ivt
from casehard.model.errors import InputError

UNKNOWN_FORMAT = "not an ELF file, Intel HEX, S-record, UF2 or DFU; a raw image needs --arch and --base"
ERASED = b"\xff"
_LARGEST_HOLE, _MOST_PADDING = 16 << 20, 256 << 20
_REMEDY = "write Intel HEX (.hex), which keeps the addresses"


def _inferred_base(data: bytes, estimate: base_address.BaseEstimate | None, fallback: int | None) -> tuple[int, str]:
    """Where an image loads for which no base was given, and the line of the report that says why."""
    if has_rp2040_second_stage(bare_image("", "raw", {RP2040_FLASH: data[:256]})):
        cause = "it starts with an RP2040's second stage, whose CRC is right"
        return RP2040_FLASH, f"the image loads at {RP2040_FLASH:#010x}, which is almost certain: {cause} (--base)"
    if ivt := find_ivt(data):
        base, cause = ivt.address - ivt.offset, "its i.MX RT boot header says so"
        return base, f"the image loads at {base:#010x}, which is almost certain: {cause} (--base)"
    if estimate:
        return estimate.base, estimate.assumption
    if fallback is None:
        raise InputError(f"{UNKNOWN_FORMAT}, unless it starts with a Cortex-M vector table")
    return fallback, f"the file is a raw image, loaded at address {fallback and hex(fallback)} (--base)"


def read_raw(data: bytes, name: str, base: int | None, fallback_base: int | None, is_masked: bool) -> Image:
    """Places bytes that have no addresses: at `base`, or where they show that they belong, or at `fallback_base`."""
    if len(data) > MOST_LOADED:
        raise InputError(f"the file loads {len(data)} bytes; casehard reads from 1 byte to {MOST_LOADED >> 20} MB")
    container = signed.container_at(data)
    estimate = base_address.estimate_base(data, container.header_size if container else 0)
    if estimate is None:
        if container and (container.is_encrypted or (base is None and fallback_base is None)):
            raise InputError(f"{container.reason}; {container.remedy}")
        if cause := opaque.compression(data) or (not is_masked and opaque.randomness(data)):
            raise InputError(cause)
    assumptions = []
    if base is None:
        base, assumption = _inferred_base(data, estimate, fallback_base)
        assumptions.append(assumption)
    elif estimate:
        estimate.check(base)
    if not 0 <= base <= (1 << 64) - len(data):
        raise InputError(f"at {base:#x}, the image lies outside 64-bit addresses")
    return replace(bare_image(name, "raw", {base: data}), assumptions=tuple(assumptions))


def padded(image: Image, start: int, end: int) -> bytes:
    """The bytes from `start` to `end`, with erased flash where the image has none. It is slow, so keep it short."""
    data = image.read(start, end - start)
    if len(data) == end - start:
        return data
    return b"".join(image.read(address, 1) or ERASED for address in range(start, end))


def write_raw(image: Image, original: Image) -> bytes:
    """The loaded bytes in one run, with erased flash in the holes."""
    spans = image.loaded
    if original.format in ("raw", "dfu") and spans[0].start != original.loaded[0].start:
        moved = f"the image now starts at {spans[0].start:#010x}, not at {original.loaded[0].start:#010x}"
        raise InputError(f"{moved}, which a file without addresses cannot say; {_REMEDY}")
    holes = [following.start - span.end for span, following in pairwise(spans)]
    if holes and (max(holes) > _LARGEST_HOLE or sum(holes) > _MOST_PADDING):
        start = spans[holes.index(max(holes))].end
        raise InputError(f"the hole of {max(holes)} bytes at {start:#010x} is too large to pad; {_REMEDY}")
    return b"".join(
        image.read(span.start, span.size) + ERASED * hole for span, hole in zip(spans, [*holes, 0], strict=True)
    )
