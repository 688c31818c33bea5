"""Recognises MCUboot's signed container, after the image format in its design document."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from struct import Struct

from casehard.image.image import Image

_MAGIC = (0x96F3_B83D).to_bytes(4, "little")
_HEADER = Struct("<4sIHHIIBBHI4x")
_TRAILER_MAGICS = (0x6907, 0x6908)  # of the plain and the protected list of hashes and signatures
_ENCRYPTED = 0x04 | 0x08  # with AES-128 or AES-256
_MOST_TRIED = 4096


@dataclass(frozen=True)
class SignedContainer:
    address: int
    header_size: int
    payload_size: int
    version: str
    is_encrypted: bool

    @property
    def reason(self) -> str:
        return f"the image is in an MCUboot signed container{', and encrypted' if self.is_encrypted else ''}"

    @property
    def remedy(self) -> str:
        sign = f"imgtool sign --key KEY --header-size {self.header_size:#x} --pad-header --version {self.version}"
        again = f"then sign it again: {sign} --slot-size SIZE --align N hardened.bin signed.bin"
        if self.is_encrypted:
            return f"harden the image from before it was signed, {again}, with --encrypt as before"
        unpack = f"dd if=signed.bin of=app.bin bs=1 skip={self.header_size} count={self.payload_size}"
        return f"unpack it from a raw file that starts at this header: {unpack}; harden that, {again}"


def container_at(header: bytes, address: int = 0) -> SignedContainer | None:
    """The container that starts with these bytes, if they are MCUboot's header."""
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        return None
    _, _, header_size, _, size, flags, major, minor, revision, build = _HEADER.unpack_from(header)
    return SignedContainer(address, header_size, size, f"{major}.{minor}.{revision}+{build}", bool(flags & _ENCRYPTED))


def signed_container(image: Image) -> SignedContainer | None:
    """The MCUboot container in an image, if it has one.

    It may follow a bootloader in the same file. That holds the magic number too, but with no trailer to match.
    """
    starts = {span.start for span in image.loaded}
    for address in islice(image.occurrences(_MAGIC), _MOST_TRIED):
        if found := container_at(image.read(address, _HEADER.size), address):
            trailer = image.number(address + found.header_size + found.payload_size, 2)
            if address in starts or trailer in _TRAILER_MAGICS:
                return found
    return None
