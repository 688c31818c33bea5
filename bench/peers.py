"""Runs ROPgadget, and accounts for each start address that it finds and casehard does not."""

from __future__ import annotations

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import casehard
from bench.non_gadgets import CLASSES, Listing, class_of
from casehard.image import files
from casehard.image.image import Image
from casehard.model.ranges import Range

U_BOOTS = {
    "a32": Path("/usr/lib/u-boot/qemu_arm/uboot.elf"),
    "a64": Path("/usr/lib/u-boot/qemu_arm64/uboot.elf"),
    "rv64": Path("/usr/lib/u-boot/qemu-riscv64/uboot.elf"),
}
_ROW = re.compile(r"^(0x[0-9a-f]+) : (.*) // ([0-9a-f]+)$", re.MULTILINE)


def ropgadget_command(image: Path) -> list[str]:
    return [str(Path(sys.executable).with_name("ROPgadget")), "--binary", str(image)]


def ropgadget_listings(image: Path, isa: str, within: Range | None = None) -> dict[int, Listing]:
    """Returns the longest listing at each address. The shorter ones are its beginnings."""
    command = [*ropgadget_command(image), "--all", "--dump", *(["--thumb"] if isa == "thumb" else [])]
    if within:
        command += ["--range", f"{within.start:#x}-{within.end:#x}"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = _ROW.findall(output)
    if not rows or not output.endswith(f"found: {len(rows)}\n"):
        raise RuntimeError(f"ROPgadget's list for {image} is empty or has an unknown form: {output[-200:]!r}")
    rows.sort(key=lambda row: len(row[2]))
    return {int(address, 16): Listing(text, bytes.fromhex(code)) for address, text, code in rows}


@dataclass(frozen=True)
class Comparison:
    isa: str
    image: Image
    theirs: Mapping[int, Listing]
    ours: frozenset[int]

    def missed(self) -> Iterator[tuple[int, str | None]]:
        """Yields each address that only ROPgadget finds, with its class, or None if it looks like a real gadget."""
        for address in sorted(self.theirs.keys() - self.ours):
            yield address, class_of(self.isa, self.image, address, self.theirs[address])

    def unclassified(self) -> dict[int, str]:
        return {address: self.theirs[address].text for address, name in self.missed() if name is None}

    def counts(self) -> dict[str, int]:
        classes = Counter(name for _, name in self.missed())
        return {
            "found by both": len(self.ours & self.theirs.keys()),
            "by casehard alone": len(self.ours - self.theirs.keys()),
            "by ROPgadget alone": classes.total(),
            **{f"  {name}": classes[name] for name in CLASSES},
            "  unclassified": classes[None],
        }


def compare(image: Path, isa: str, within: Range | None = None) -> Comparison:
    """Compares our gadgets with ROPgadget's. `isa` is "thumb" or a key of U_BOOTS."""
    starts = (gadget.address for gadget in casehard.gadgets(image).gadgets)
    ours = frozenset(address for address in starts if within is None or address in within)
    return Comparison(isa, files.parse(image.read_bytes(), str(image)), ropgadget_listings(image, isa, within), ours)
