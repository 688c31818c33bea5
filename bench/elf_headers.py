"""Edits the ELF headers of hardened images. Whatever still verifies must load the same through three readers.

The readers are ours, objcopy (by sections) and LIEF (by segments). `python -m bench.elf_headers [EDITS] [SEED]`
"""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lief

import casehard
from casehard.image import elf, files
from casehard.image.elf_bounds import checked
from casehard.image.image import Image
from casehard.model.errors import InputError
from casehard.model.options import Options
from casehard.parts.image_file import ImageFile
from casehard.verify.entry import verify

ORIGINALS = Path(__file__).resolve().parents[1] / "tests/released/0.1/originals"  # they are small, so verify is quick
RAM = {"bare-m3": 0x2000_0000, "bare-m0": 0x2000_0000, "bare-rv32": 0x8020_0000, "bare-rv64": 0x8020_0000}
DIFFERENT = "DIFFERENT"
_TYPES = (*range(20), 0x6474_E551, 0x6FFF_FFF6, 0x6FFF_FFFF, 0x7000_0001, 0x7000_0003, 0x8000_0000)
_FILE_FIELDS = ("type", "entry", "phoff", "shoff", "flags", "phnum", "shnum", "shstrndx")


class Editor:
    """The headers of one file, and random edits of them."""

    def __init__(self, data: bytes, chance: random.Random) -> None:
        file = checked(data)
        self.chance, self.layout, self.data, self.header = chance, file.layout, bytearray(data), file.header
        self.segments, self.sections = list(file.segments), list(file.sections)
        self.file_fields: list[str] = []

    def _value(self, field: str, old: int) -> int:
        """A boundary value for a field: near its own, or near where something else starts or ends."""
        if field == "type":
            return self.chance.choice(_TYPES)
        if field == "flags":
            return old ^ 1 << self.chance.choice((*range(12), 31))
        edges = [0, old, old, old, len(self.data), 1 << 31, 1 << 32]
        for section in self.chance.sample(self.sections, 2):
            edges += section.addr, section.addr + section.size, section.offset, section.size
        return (self.chance.choice(edges) + self.chance.choice((0, 0, 0, 1, -1, 4, -4, 0x40_0000))) % (1 << 32)

    def _changed(self, header: Any) -> Any:
        field = self.chance.choice(header._fields)
        return header._replace(**{field: self._value(field, getattr(header, field))})

    def _loaded_section(self) -> int:
        numbers = [n for n, s in enumerate(self.sections) if s.flags & elf.SHF_ALLOC and s.type != elf.SHT_NOBITS]
        return self.chance.choice(numbers or [0])

    def change_segment(self) -> None:
        number = self.chance.randrange(len(self.segments))
        self.segments[number] = self._changed(self.segments[number])

    def change_section(self) -> None:
        number = self.chance.choice((self._loaded_section(), self.chance.randrange(len(self.sections))))
        self.sections[number] = self._changed(self.sections[number])

    def change_file_header(self) -> None:
        self.file_fields.append(self.chance.choice(_FILE_FIELDS))

    def copy_segment(self) -> None:
        self.segments.insert(
            self.chance.randint(0, len(self.segments)), self._changed(self.chance.choice(self.segments))
        )

    def copy_section(self) -> None:
        self.sections.append(self._changed(self.sections[self._loaded_section()]))

    def split_section(self) -> None:
        """Cuts a section in two, which meet, overlap or leave a gap."""
        whole = self.sections[number := self._loaded_section()]
        cut = self.chance.randint(0, whole.size)
        self.sections[number] = whole._replace(size=max(0, cut + self.chance.choice((0, 1, -1, -4))))
        self.sections.append(whole._replace(addr=whole.addr + cut, offset=whole.offset + cut, size=whole.size - cut))

    def add_bytes(self) -> None:
        """Loads new bytes or the file's headers, by a further segment and perhaps a further section."""
        size, address = self.chance.choice((1, 4, 64)), self._value("paddr", self.chance.choice(self.segments).paddr)
        offset = self.chance.choice((0, len(self.data), len(self.data)))
        self.data += self.chance.randbytes(size)
        self.segments.append(elf.ProgramHeader(elf.PT_LOAD, offset, address, address, size, size, elf.PF_R, 1))
        if self.chance.random() < 0.7:
            kind = self.chance.choice((elf.SHT_PROGBITS, self.chance.choice(_TYPES)))
            self.sections.append(elf.SectionHeader(1, kind, elf.SHF_ALLOC, address, offset, size, 0, 0, 1, 0))

    def edited(self) -> bytes:
        """Makes up to three edits, and returns the file with new header tables at its end."""
        edits = [self.change_segment, self.change_section, self.change_file_header, self.copy_segment]
        edits += [self.copy_section, self.split_section, self.add_bytes]
        for edit in self.chance.choices(edits, k=self.chance.choice((1, 1, 2, 3))):
            edit()
        data, layout = self.data + bytes(-len(self.data) % 8), self.layout
        header = self.header._replace(phoff=len(data), phnum=len(self.segments), shnum=len(self.sections))
        for segment in self.segments:
            fields = segment if layout.bits == 32 else (segment.type, segment.flags, *segment[1:6], segment.align)
            data += layout.segment.pack(*(field % (1 << 32) for field in fields))
        header = header._replace(shoff=len(data))
        data += b"".join(layout.section.pack(*(field % (1 << 32) for field in row)) for row in self.sections)
        for field in self.file_fields:
            limit = 1 << (32 if field in ("entry", "phoff", "shoff", "flags") else 16)
            change: dict[str, Any] = {field: self._value(field, getattr(header, field)) % limit}
            header = header._replace(**change)
        layout.header.pack_into(data, 0, *header)
        return bytes(data)


def _by_address(runs: Iterator[tuple[int, bytes]]) -> dict[int, int]:
    return {start + offset: byte for start, data in runs for offset, byte in enumerate(data)}


def _loaded(image: Image) -> dict[int, int]:
    return _by_address((span.start, image.read(span.start, span.size)) for span in image.loaded)


def lief_agrees(path: Path, image: Image) -> bool | None:
    """Whether LIEF's segments load what our reader does. None if LIEF rejects the file."""
    lief.logging.disable()
    lief.disable_leak_warning()
    if (binary := lief.ELF.parse(str(path))) is None:
        return None
    with warnings.catch_warnings(action="ignore"):  # of the types that LIEF does not know
        loads = [segment for segment in binary.segments if segment.type == lief.ELF.Segment.TYPE.LOAD]
    return _by_address((load.physical_address, bytes(load.content)) for load in loads) == _loaded(image)


def objcopy_agrees(path: Path, image: Image) -> bool | None:
    """Whether objcopy writes what our reader loads. None if it rejects the file.

    A raw file has neither addresses nor holes, so S-records are compared as well.
    """
    tool = "riscv64-unknown-elf-objcopy" if (image.arch or "").startswith("rv") else "arm-none-eabi-objcopy"
    raw, records = path.with_suffix(".bin"), path.with_suffix(".srec")
    for kind, output in (("binary", raw), ("srec", records)):
        if subprocess.run([tool, "-O", kind, path, output], capture_output=True, check=False, timeout=60).returncode:
            return None
    start = image.loaded[0].start
    if raw.stat().st_size != image.loaded[-1].end - start:
        return False
    with raw.open("rb") as file:  # it may be gigabytes of holes
        for span in image.loaded:
            file.seek(span.start - start)
            if file.read(span.size) != image.read(span.start, span.size):
                return False
    return _loaded(files.load(records)) == _loaded(image)


def outcome(path: Path) -> str:
    try:
        file = ImageFile(path.read_bytes(), path.name, Options(), trusts_manifest=True)
        if not verify(file).passed:
            return "not verified"
    except InputError:
        return "unreadable"
    answers = lief_agrees(path, file.image), objcopy_agrees(path, file.image)
    return DIFFERENT if False in answers else "rejected by objcopy or LIEF" if None in answers else "the same"


def outcomes(name: str, seeds: range, folder: Path) -> Iterator[tuple[int, str]]:
    """Hardens one of the originals, and yields what becomes of the edited file that each seed gives."""
    hardened, edited = folder / f"{name}.elf", folder / "edited.elf"
    options = Options(ram=[casehard.Range(RAM[name], RAM[name] + 0x1_0000)], boot_test=False)
    casehard.harden(ORIGINALS / hardened.name, hardened, options)
    for seed in seeds:
        edited.write_bytes(Editor(hardened.read_bytes(), random.Random(seed)).edited())
        yield seed, outcome(edited)


def main(edits: int = 5000, first_seed: int = 0) -> int:
    total = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for number, name in enumerate(RAM):
            start = first_seed + number * edits
            for seed, found in outcomes(name, range(start, start + edits), Path(folder)):
                total[found] += 1
                if found == DIFFERENT:
                    print(f"{name}, seed {seed}: it verifies, and the readers differ")
    print(f"{total.total():,} edited files:", ", ".join(f"{count:,} {found}" for found, count in total.most_common()))
    return 1 if total[DIFFERENT] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
