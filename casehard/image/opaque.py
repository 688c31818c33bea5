"""Tells compressed or encrypted data from firmware."""

from __future__ import annotations

from collections import Counter
from math import log2

_ARCHIVES = {
    b"\x1f\x8b\x08": "gzip",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"PK\x03\x04": "zip",
    b"\x04\x22\x4d\x18": "LZ4",
    b"7z\xbc\xaf\x27\x1c": "7-Zip",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
}
_SHORTEST, _SAMPLE = 2048, 1 << 18
_RANDOM = 7.85  # bits a byte; 2 KB of random bytes give 7.9


def compression(data: bytes) -> str | None:
    """The cause and the remedy, if the data starts as an archive does."""
    kind = next((kind for magic, kind in _ARCHIVES.items() if data.startswith(magic)), None)
    return kind and f"the data is compressed with {kind}; unpack it, and give the firmware that is inside"


def randomness(data: bytes) -> str | None:
    """The cause and the remedy, if the data is too even for code. A short header in the clear does not hide that."""
    if len(data) < _SHORTEST:
        return None
    sample = data[len(data) // 8 :][:_SAMPLE] if len(data) > 2 * _SHORTEST else data
    entropy = -sum(count / len(sample) * log2(count / len(sample)) for count in Counter(sample).values())
    if entropy < _RANDOM:
        return None
    cause = f"the data is probably encrypted or compressed: it has {entropy:.2f} bits of entropy a byte"
    return f"{cause}, which is too much for code; use the image from before that step"
