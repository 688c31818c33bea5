"""What a file says besides its bytes and their addresses, kept so that the output can say it again."""

from __future__ import annotations

from dataclasses import dataclass

from casehard.model.ranges import Range


@dataclass(frozen=True)
class HexFacts:
    start_type: int | None  # of the start-address record, if there is one
    trailer: tuple[str, ...] = ()  # records behind the end record, such as symbols that a flashing tool reads


@dataclass(frozen=True)
class SRecordFacts:
    header: bytes  # of the S0 record


@dataclass(frozen=True)
class Uf2Block:
    span: Range
    flags: int
    tail: bytes  # what follows the payload: padding, or extension tags


@dataclass(frozen=True)
class Uf2Facts:
    family: int | None = None
    blocks: tuple[Uf2Block, ...] = ()
    before: bytes = b""  # whole blocks of other families, which go in front
    comments: tuple[bytes, ...] = ()  # whole blocks that are numbered with ours, but are not for flash
    after: bytes = b""


@dataclass(frozen=True)
class DfuTarget:
    alternate_setting: int = 0
    named: int = 0
    name: bytes = b""
    elements: tuple[Range, ...] = ()


@dataclass(frozen=True)
class DfuFacts:
    device: int = 0xFFFF  # which matches any
    product: int = 0xFFFF
    vendor: int = 0xFFFF
    version: int = 0x011A
    vendor_data: bytes = b""  # in a suffix of more than 16 bytes
    prefix: bytes = b""  # NXP's LPC boot header
    crc_skips_prefix: bool = False  # HackRF's build adds the header after the suffix
    targets: tuple[DfuTarget, ...] = ()  # a plain file has none
    counts_suffix: bool = False  # tools disagree on what the size in a DfuSe prefix covers


Container = HexFacts | SRecordFacts | Uf2Facts | DfuFacts
