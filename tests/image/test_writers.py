import random
import struct
from dataclasses import replace
from pathlib import Path

import pytest

from casehard.image.checksums import renew_checksums
from casehard.image.files import load, parse
from casehard.image.image import bare_image
from casehard.image.writers import format_for, write_image
from casehard.model.errors import InputError
from tests.image.support import END, MICROPYTHON, ihex, read, runs, second_stage, srec
from tests.support import tool

CODE = random.Random(1).randbytes(3072)
SCATTERED = {0x0800_FF03: CODE[:999], 0x0801_1000: b"apart", 0x1FFF_F800: b"\xa5\x5a\xff\x00"}


def image_of(contents, file_format="elf"):
    return replace(bare_image("a", file_format, contents), arch="armv7m")


def test_the_suffix_picks_the_format():
    names = ["a.HEX", "a.s19", "a.bin", "a.uf2", "a.dfu", "a.axf", "a"]
    assert [format_for(Path(name)) for name in names] == ["hex", "srec", "raw", "uf2", "dfu", "elf", "elf"]


@pytest.mark.parametrize("file_format", ["hex", "srec", "dfu", "elf"])
@pytest.mark.parametrize("contents", [SCATTERED, {0: b"low"}, {0xFFFF: b"across"}, {0xFFFF_FFFE: b"up"}])
def test_ranges_and_holes_survive(file_format, contents):
    image = image_of(contents, "hex")
    assert runs(parse(write_image(image, file_format, image), "out")) == contents


@pytest.mark.toolchain
@pytest.mark.parametrize(("file_format", "name"), [("hex", "ihex"), ("srec", "srec"), ("elf", "elf32-littlearm")])
def test_objcopy_reads_what_we_write(tmp_path, file_format, name):
    image = image_of(SCATTERED, "srec")
    (tmp_path / "ours").write_bytes(write_image(image, file_format, image))
    tool("objcopy", "-I", name, "-O", "srec", tmp_path / "ours", tmp_path / "theirs")
    theirs = load(tmp_path / "theirs")
    assert (runs(theirs), theirs.entry) == (SCATTERED, image.entry)


@pytest.mark.toolchain
def test_raw_output_is_padded_as_objcopy_pads_it(tmp_path):
    image = image_of({0x1000: CODE, 0x3001: b"far"})
    (tmp_path / "a.hex").write_bytes(write_image(image, "hex", image))
    tool("objcopy", "-I", "ihex", "-O", "binary", "--gap-fill=0xff", tmp_path / "a.hex", tmp_path / "a.bin")
    assert write_image(image, "raw", image) == (tmp_path / "a.bin").read_bytes()


def test_what_a_format_cannot_hold():
    with pytest.raises(InputError, match=r"at 0x08011005 is too large to pad; write Intel HEX"):
        write_image(image_of(SCATTERED), "raw", image_of(SCATTERED))
    with pytest.raises(InputError, match="now starts at 0x00000000, not at 0x00000100"):
        write_image(image_of({0: b"new", 0x100: b"old"}), "raw", image_of({0x100: b"old"}, "raw"))
    with pytest.raises(InputError, match="32-bit addresses"):
        write_image(image_of({1 << 32: b"high"}), "hex", image_of({1 << 32: b"high"}))


@pytest.mark.toolchain
def test_micropython_comes_out_as_it_went_in():
    image = load(MICROPYTHON)
    assert parse(write_image(image, "hex", image), image.name) == image


@pytest.mark.parametrize("start", [[], [ihex(3, 0, b"\x10\0\x23\x45")], [ihex(5, 0, b"\x08\0\0\1")]])
def test_a_start_record_keeps_its_type_or_stays_away(start):
    lines = [ihex(4, 0, b"\0\0"), ihex(0, 0x40, b"ab"), *start, END]
    assert write_image(read(*lines), "hex", read(*lines)).decode().split() == lines


def test_an_s_record_header_is_kept():
    lines = [srec(0, 0, b"v1.2"), srec(2, 0x1_0000, b"ab"), srec(8, 0x1_0001)]
    assert write_image(read(*lines), "srec", read(*lines)).decode().split() == lines


@pytest.mark.parametrize("arch", ["armv6m", "armv7m", "armv7em", "armv8m", "rv32", "rv64"])
def test_elf_from_a_bare_format_names_its_core(arch):
    image = replace(image_of(SCATTERED, "hex"), arch=arch)
    again = parse(write_image(image, "elf", image), "out")
    assert (again.arch, again.executable, again.isa) == (
        arch,
        image.loaded,
        f"{arch}imac" if arch[:2] == "rv" else None,
    )


def vectors(reset, checksum):
    return image_of({0x4000: struct.pack("<8I", 0x1000_2000, reset, 0x4101, 0x4101, 0, 0, 0, checksum) + CODE})


def test_the_lpc_sum_is_renewed_only_where_it_was_valid():
    valid = 0xEFFF_1BFD
    renewed, notes = renew_checksums(vectors(0x4301, valid), vectors(0x4201, valid))
    assert renewed == vectors(0x4301, valid - 0x100)
    assert notes == ["the LPC boot ROM's sum of the vectors, at 0x0000401c, was renewed"]
    assert renew_checksums(vectors(0x4301, 0), vectors(0x4201, 0)) == (vectors(0x4301, 0), [])
    assert renew_checksums(renewed, renewed) == (renewed, [])


def test_the_rp2040_crc_is_renewed_only_where_it_was_valid():
    old, new = second_stage(CODE[:252]), second_stage(CODE[252:504])
    original, stale = image_of({0x1000_0000: old}), image_of({0x1000_0000: new[:252] + old[252:]})
    renewed, notes = renew_checksums(stale, original)
    assert (runs(renewed), len(notes)) == ({0x1000_0000: new}, 1)
    assert renew_checksums(stale, stale) == (stale, [])
    assert parse(write_image(renewed, "uf2", original), "out").container.family == 0xE48B_FF56
