"""ELF files as Arm's and IAR's linkers lay them out."""

import pytest

from casehard.image.elf import SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHT_NOBITS, SHT_PROGBITS
from casehard.image.elf_reader import read_elf
from casehard.image.elf_writer import write_elf
from casehard.image.image import Image, Section, Segment
from casehard.model.ranges import Range, merged

FLASH, RAM = 0x0800_0000, 0x2000_0000
CODE, VALUES = bytes(range(64)), b"first values"
TEXT = Section("ROM", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, FLASH, len(CODE), FLASH)


def read_back(segment, *sections):
    return read_elf(write_elf(Image("image", "armv7m", FLASH + 1, 0, (segment,), (TEXT, *sections), ())), "image")


def cleared(address):
    return Section("RAM", SHT_NOBITS, SHF_ALLOC | SHF_WRITE, address, 0x100, alignment=8)


def ram_of(image):
    return merged((segment.running for segment in image.segments if segment.run_address >= RAM), bridge=7)


@pytest.mark.parametrize(
    ("cleared_at", "first_value"), [(RAM + 16, FLASH + len(CODE)), (RAM + 0x80, RAM)], ids=["plain", "packed"]
)
def test_one_segment_may_hold_the_code_and_the_variables(cleared_at, first_value):
    stored = CODE + VALUES
    variables = Section("RAM", SHT_PROGBITS, SHF_ALLOC | SHF_WRITE, RAM, len(VALUES), FLASH + len(CODE))
    image = read_back(Segment(FLASH, FLASH, stored, len(stored) + 0x100, 7), variables, cleared(cleared_at))
    for each in (image, read_elf(write_elf(image), "again")):
        assert each.loaded == [Range(FLASH, FLASH + len(stored))]
        assert each.read(FLASH, len(stored)) == stored
        assert each.initial_address(RAM) == first_value
        assert ram_of(each) == [Range(RAM, cleared_at + 0x100)]
        assert not any(FLASH + len(stored) in segment.running for segment in each.segments)


@pytest.mark.parametrize("counted", [0, 0x100], ids=["IAR", "Arm"])
def test_cleared_ram_needs_no_segment(counted):
    image = read_back(Segment(FLASH, FLASH, CODE, len(CODE) + counted, 5), cleared(RAM))
    assert [segment.running for segment in image.segments] == [Range(FLASH, FLASH + len(CODE)), Range(RAM, RAM + 0x100)]
