"""What the boot test saw the original image do.

Its devices are made up, and may have sent the firmware astray. So evidence may add a label, keep bytes or rule a
placement out. It opens no memory and removes no check, and the verifier never reads it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from casehard.model.ranges import Range


class Copy(NamedTuple):
    """Bytes of the image that were copied, unchanged, to RAM at `target`."""

    source: Range
    target: int


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Addresses of code have no Thumb bit. With no boot test, every field is empty."""

    # By the address of an indirect call or jump, where it went. Returns are left out.
    targets: Mapping[int, frozenset[int]] = field(default_factory=dict)
    # By the address of a load, the bytes of the image that it read. Loads of literals are left out.
    reads: Mapping[int, tuple[Range, ...]] = field(default_factory=dict)
    copies: tuple[Copy, ...] = ()
    # Words that were seen in RAM outside the stack and that point into the image, as they were stored. They show
    # the pointers among variables whose first values the image holds only compressed.
    pointers: frozenset[int] = frozenset()
    ram_written: tuple[Range, ...] = ()  # all of it, the stacks too
    flash_written: tuple[Range, ...] = ()  # by stores, or named to a device as a page to erase
    stacks: tuple[Range, ...] = ()  # from the lowest to the highest sp of each, the main stack first
    vector_tables: frozenset[int] = frozenset()  # the values that were written to VTOR or mtvec
    handlers: frozenset[int] = frozenset()  # where exceptions went
    tasks: frozenset[int] = frozenset()  # where an exception returned to a context that it had not suspended
