"""The two images, and what the hardened one says of itself. A wrong hint makes a proof fail, and never succeed."""

from __future__ import annotations

from collections import defaultdict

from casehard.image.image import Image
from casehard.model import address_map, manifest
from casehard.model.address_map import AddressMap, Place
from casehard.model.errors import InputError
from casehard.model.manifest import Manifest
from casehard.model.ranges import Range
from casehard.runtime.listing import Role, role_of, with_role

_NO_CODE = (Role.TABLE, Role.ALIAS)
_MOST_ROWS = 1 << 16
_LR_FROM_IP_AND_BACK = bytes.fromhex("e646f446")


def _read(hardened: Image) -> tuple[Manifest, AddressMap]:
    if (section := hardened.section(manifest.SECTION)) is None:
        raise InputError(f"{hardened.name} has no manifest: it is not hardened, or the two images are swapped")
    claims = Manifest.from_bytes(section.data)
    if claims.masking or claims.arch == "rv64":
        raise InputError(f"{hardened.name} is masked or for RV64; proofs are for plain Cortex-M and RV32 images")
    if (section := hardened.section(address_map.SECTION)) is None:
        raise InputError(f"{hardened.name} has lost its address map, {address_map.SECTION}")
    return claims, AddressMap.from_bytes(section.data)


class Hints:
    """The manifest and the address map, indexed for the prover."""

    def __init__(self, original: Image, hardened: Image) -> None:
        self.original, self.hardened = original, hardened
        self.manifest, self.map = _read(hardened)
        if original.digest(self.map.old_code) != self.map.digest:
            raise InputError(f"the images do not belong together: {hardened.name} was not made from {original.name}")
        labels = defaultdict[int, list[int]](list)
        for new, old in zip(self.map.new, self.map.old, strict=True):
            labels[new].append(old & ~1)
        self.labels = dict(labels)  # the old instructions whose new form starts at an address
        self.moved = {old & ~1 for old in self.map.old}
        self.symbols = {routine.name: routine.address for routine in self.manifest.routines}
        self.routines = {at: (name, 0) for name, at in self.symbols.items() if role_of(name) not in _NO_CODE}
        if self.manifest.arch == "armv6m":  # a tail call enters the label check behind its push
            checks = with_role(self.manifest.routines, Role.CALL_CHECK)
            self.routines |= {check.address + 2: (check.name, 2) for check in checks}
        code = [area for area in self.map.areas if area.place is Place.CODE]
        self.extents = {self._entry(area.start): Range(area.start, area.start + area.size) for area in code}
        self.entries = {  # each function's new address, and its old one
            self._entry(area.start): area.owner
            for area in code
            if isinstance(area.owner, int) and area.owner in self.labels.get(area.start, ())
        }
        self.old_entries = set(self.entries.values())
        searches = with_role(self.manifest.routines, Role.CALL_CHECK, Role.LOOKUP)
        count = max((routine.parameters.get("count", 0) for routine in searches), default=0)
        self.looked_up = {old & ~1: new & ~1 for old, new in self.rows("lookup_table", count)}

    def _entry(self, start: int) -> int:
        """The usual entry of the function whose code starts here.

        On ARMv6-M, a far pin calls a handler with lr in ip, and enters one instruction earlier than others.
        """
        is_early = self.manifest.arch == "armv6m" and self.hardened.read(start, 4) == _LR_FROM_IP_AND_BACK
        return start + 2 if is_early else start

    def rows(self, table: str, most: int = _MOST_ROWS) -> list[tuple[int, int]]:
        """The pairs of words in one of the added tables, up to the first zero."""
        found, start = [], self.symbols.get(table)
        for row in range(0 if start is None else min(most, _MOST_ROWS)):
            first, second = (self.hardened.number((start or 0) + 8 * row + offset) for offset in (0, 4))
            if not first or second is None:
                break
            found.append((first, second))
        return found

    def origin(self, address: int) -> int | None:
        """The old instruction whose new form holds this address."""
        origin = self.map.origin(address)
        return origin[0] if origin else None

    def is_jump_table(self, address: int) -> bool:
        """Whether a jump table of the original seems to lie here.

        RISC-V compilers load a table's address ahead of a loop, and may spill it.
        """
        if self.manifest.arch != "rv32" or address % 4:
            return False
        entries = [self.original.number(address + offset) or 0 for offset in (0, 4)]
        tables = (entries, [entry + address & 0xFFFF_FFFF for entry in entries if entry])
        return any(
            len(table) == 2 and all(at in self.moved and at not in self.old_entries for at in table) for table in tables
        )

    def is_foreign(self, address: int) -> bool:
        """Whether code there is outside the image, or was left out of the hardening."""
        left_out = (span for spans in self.manifest.unhardened.values() for span in spans)
        return not self.original.read(address, 2) or any(address in span for span in left_out)
