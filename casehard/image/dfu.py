"""Reads and writes DFU files: the suffix of USB DFU 1.1, ST's DfuSe, and the boot header of NXP's LPC18xx and 43xx."""

from __future__ import annotations

import zlib
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from struct import Struct

from casehard.image.containers import DfuFacts, DfuTarget
from casehard.image.image import Image, bare_image
from casehard.image.raw import write_raw
from casehard.image.records import MOST_RANGES, Memory
from casehard.model.errors import InputError
from casehard.model.ranges import ADDRESS_SPACE, Range, align_up

_SUFFIX, _CRC_SIZE = Struct("<4H3sB"), 4
_SUFFIX_SIZE = _SUFFIX.size + _CRC_SIZE
_PREFIX, _TARGET, _ELEMENT = Struct("<5sBIB"), Struct("<6sBI255sII"), Struct("<II")
_SIGNATURE, _DFUSE, _TARGET_SIGNATURE = b"UFD", b"DfuSe", b"Target"
_LPC_HEADER, _LPC_FRAME, _LPC_PLAIN, _LPC_ENCRYPTED = 16, 512, 0x1A, 0x25


def _crc(data: bytes) -> bytes:
    return (zlib.crc32(data) ^ 0xFFFF_FFFF).to_bytes(_CRC_SIZE, "little")


def _has_suffix(data: bytes) -> bool:
    return len(data) >= _SUFFIX_SIZE and data[-8:-5] == _SIGNATURE


def is_dfu(data: bytes) -> bool:
    return _has_suffix(data) or data.startswith(_DFUSE)


def _without_suffix(data: bytes) -> tuple[bytes, DfuFacts]:
    """Checks the suffix and its CRC. Returns the bytes before it, and what it says."""
    if not _has_suffix(data):
        raise InputError("the file is cut short: it does not end in a DFU suffix")
    device, product, vendor, version, _, length = _SUFFIX.unpack(data[-_SUFFIX_SIZE:-_CRC_SIZE])
    if not _SUFFIX_SIZE <= length <= len(data):
        raise InputError(f"the DFU suffix gives its length as {length} bytes, in a file of {len(data)}")
    skips_prefix = data[-_CRC_SIZE:] != _crc(data[:-_CRC_SIZE])
    if skips_prefix and data[-_CRC_SIZE:] != _crc(data[len(_lpc_header(data[:-length])) : -_CRC_SIZE]):
        raise InputError("the CRC in the DFU suffix is wrong: the file was damaged, or changed after it was packed")
    return data[:-length], DfuFacts(device, product, vendor, version, data[-length:-_SUFFIX_SIZE], b"", skips_prefix)


class _DfuSeReader:
    def __init__(self, body: bytes) -> None:
        self.memory = Memory()
        self._body, self._position, self._elements = body, 0, 0

    def take(self, size: int, what: str) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._body):
            where = f"byte {self._position} of {len(self._body)}"
            raise InputError(f"the file is cut short or damaged: {what} ends at {where}")
        return self._body[start : self._position]

    def _element(self) -> Range:
        address, size = _ELEMENT.unpack(self.take(_ELEMENT.size, "an element's header"))
        if address + size > ADDRESS_SPACE:
            raise InputError(f"the element at {address:#010x} reaches past 32-bit addresses")
        self.memory.write(address, self.take(size, "an element"))
        return Range(address, address + size)

    def target(self) -> DfuTarget:
        signature, setting, named, name, size, count = _TARGET.unpack(self.take(_TARGET.size, "a target's header"))
        if signature != _TARGET_SIGNATURE:
            raise InputError("a DfuSe target does not start with 'Target'")
        self._elements += count
        if self._elements > MOST_RANGES:
            raise InputError(f"the file claims {self._elements} elements; the limit is {MOST_RANGES}")
        start = self._position
        elements = tuple(self._element() for _ in range(count))
        if self._position - start != size:
            raise InputError(f"a DfuSe target gives its size as {size} bytes, but has {self._position - start}")
        return DfuTarget(setting, named, name, elements)

    def check_end(self) -> None:
        if self._position < len(self._body):
            raise InputError(f"{len(self._body) - self._position} bytes follow the last DfuSe target")


def _read_dfuse(body: bytes, name: str, facts: DfuFacts) -> Image:
    reader = _DfuSeReader(body)
    _, version, size, count = _PREFIX.unpack(reader.take(_PREFIX.size, "the DfuSe prefix"))
    if version != 1:
        raise InputError(f"the file is DfuSe version {version}; only version 1 is known")
    facts = replace(facts, targets=tuple(reader.target() for _ in range(count)), counts_suffix=size > len(body))
    reader.check_end()
    return replace(bare_image(name, "dfu", reader.memory.runs()), container=facts)


def _lpc_header(body: bytes) -> bytes:
    """The LPC boot header that `body` starts with, or no bytes."""
    if len(body) <= _LPC_HEADER or body[1] & 0x3F != 0x3F or body[12:_LPC_HEADER] != b"\xff" * 4:
        return b""
    if body[0] & 0x3F == _LPC_ENCRYPTED:
        raise InputError("the LPC boot header says that the image is encrypted; use the image from before that step")
    return body[:_LPC_HEADER] if body[0] & 0x3F == _LPC_PLAIN else b""


def read_dfu(data: bytes, name: str, place: Callable[[bytes], Image]) -> Image:
    """Reads a DfuSe or a plain DFU file. `place` gives addresses to the payload of a plain file, which has none."""
    body, facts = _without_suffix(data)
    if body.startswith(_DFUSE):
        return _read_dfuse(body, name, facts)
    if not body:
        raise InputError("the file holds a DFU suffix and nothing else")
    prefix = _lpc_header(body)
    return replace(place(body[len(prefix) :]), format="dfu", container=replace(facts, prefix=prefix))


def _by_target(image: Image, targets: tuple[DfuTarget, ...]) -> list[list[Range]]:
    """The elements of each target.

    The elements are cut where the original's were. New bytes go to the target of the element below them.
    """
    owners = {span.start: number for number, target in enumerate(targets) for span in target.elements if span.size}
    starts = sorted(owners)
    elements: list[list[Range]] = [[] for _ in targets]
    for span in image.loaded:
        cuts = starts[bisect_right(starts, span.start) : bisect_right(starts, span.end - 1)]
        for start, end in zip([span.start, *cuts], [*cuts, span.end], strict=True):
            owner = owners[starts[max(bisect_right(starts, start) - 1, 0)]] if starts else 0
            elements[owner].append(Range(start, end))
    return elements


def _dfuse_body(image: Image, facts: DfuFacts) -> bytes:
    body = b""
    for target, spans in zip(facts.targets, _by_target(image, facts.targets), strict=True):
        data = b"".join(_ELEMENT.pack(span.start, span.size) + image.read(span.start, span.size) for span in spans)
        header = _TARGET_SIGNATURE, target.alternate_setting, target.named, target.name, len(data), len(spans)
        body += _TARGET.pack(*header) + data
    size = _PREFIX.size + len(body) + (len(facts.vendor_data) + _SUFFIX_SIZE if facts.counts_suffix else 0)
    return _PREFIX.pack(_DFUSE, 1, size, len(facts.targets)) + body


def _plain_body(image: Image, original: Image, prefix: bytes) -> bytes:
    payload = write_raw(image, original)
    if not prefix or len(payload) == original.loaded[0].size:
        return prefix + payload
    frames = align_up(len(prefix) + len(payload), _LPC_FRAME) // _LPC_FRAME
    if frames > 0xFFFF:
        raise InputError(f"the image has {len(payload)} bytes, which an LPC boot header cannot count")
    return prefix[:2] + frames.to_bytes(2, "little") + prefix[4:] + payload


def write_dfu(image: Image, original: Image) -> bytes:
    """Writes a DFU file of the input's kind. Any other input gives DfuSe, which keeps the addresses."""
    facts = original.container if isinstance(original.container, DfuFacts) else DfuFacts(targets=(DfuTarget(),))
    body = _dfuse_body(image, facts) if facts.targets else _plain_body(image, original, facts.prefix)
    length = len(facts.vendor_data) + _SUFFIX_SIZE
    suffix = _SUFFIX.pack(facts.device, facts.product, facts.vendor, facts.version, _SIGNATURE, length)
    body += facts.vendor_data + suffix
    return body + _crc(body[len(facts.prefix) if facts.crc_skips_prefix else 0 :])
