"""The ECR extension of CONFIDAENT (Savry, El-Majihi and Hiscock, 2020), section IV.

The core XORs each fetched word with a mask. The mask steps on with `next_mask`, and is replaced by
emb on a taken branch or a jump, by emt on a trap and by eme on `mret`. docs/masking.md has the encodings.
"""

from __future__ import annotations

from casehard.isa.riscv.core import Core

EXTENSION = "xecr"
ISA = f"rv32ima_zicsr_zifencei_{EXTENSION}"
CORE = Core(32, frozenset({"i", "m", "a", "zicsr", "zifencei", "privileged", EXTENSION}))

# For the next taken branch; for the return from the last call; for the instruction at mepc; for a trap's
# first instruction; and for the instruction behind the one at mepc.
EMB, EMR, EME, EMT, EMN = range(5)
NAMES = ("emb", "emr", "eme", "emt", "emn", *(f"ecr{number}" for number in range(5, 16)))

PERIOD = 60  # the permutation has cycles of 12 and 20 bits

# The permutation P of DES (FIPS 46-3), which numbers bits from 1, the most significant.
_SOURCES = (
    16, 7, 20, 21, 29, 12, 28, 17, 1, 15, 23, 26, 5, 18, 31, 10,
    2, 8, 24, 14, 32, 27, 3, 9, 19, 13, 30, 6, 22, 11, 4, 25,
)  # fmt: skip


def _permuted(mask: int) -> int:
    return sum((mask >> 32 - source & 1) << 31 - place for place, source in enumerate(_SOURCES))


_LOW, _SECOND, _THIRD, _HIGH = ([_permuted(byte << shift) for byte in range(256)] for shift in range(0, 32, 8))


def next_mask(mask: int) -> int:
    """The mask of the instruction that follows one with this mask."""
    return _LOW[mask & 255] | _SECOND[mask >> 8 & 255] | _THIRD[mask >> 16 & 255] | _HIGH[mask >> 24]
