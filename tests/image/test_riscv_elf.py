from dataclasses import replace

import pytest

from casehard.image.elf import STT_FUNC
from casehard.image.elf_reader import read_elf
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.image.image import Symbol, bare_image
from corpus.boards import run
from corpus.build import build
from tests.isa.riscv.binutils import tool


@pytest.fixture(params=["rv32", "rv64"])
def copied(request, tmp_path):
    original, copy = build("pointers", request.param).with_name("full.elf"), tmp_path / "copy.elf"
    copy.write_bytes(write_elf(load(original)))
    return request.param, original, copy


@pytest.mark.toolchain
def test_an_image_survives_writing_and_reading(copied):
    arch, original, copy = copied
    image, again = load(original), load(copy)
    assert again.arch == arch
    assert set(again.symbols) == set(image.symbols)
    kept, fills = again.sections[: len(image.sections)], again.sections[len(image.sections) :]
    assert ([fill.size for fill in fills], again.gaps) == ([gap.size for gap in image.gaps], [])
    assert replace(again, name=image.name, symbols=image.symbols, sections=kept) == image


@pytest.mark.toolchain
def test_binutils_read_the_copy_as_they_do_the_original(copied, tmp_path):
    arch, original, copy = copied
    assert f"ELF{arch[2:]}" in tool("readelf", "--all", copy)
    assert f'Tag_RISCV_arch: "{arch}i' in tool("readelf", "-A", copy)
    listings = [tool("objdump", "--disassemble=main", path).partition("<main>:")[2] for path in (original, copy)]
    assert listings[0] == listings[1] != ""
    tool("objcopy", "-O", "binary", copy, tmp_path / "flash.bin")
    assert (tmp_path / "flash.bin").read_bytes() == original.with_name("stripped.bin").read_bytes()


@pytest.mark.toolchain
def test_the_copy_runs(copied):
    board, original, copy = copied
    after = run(copy, board)
    assert (after.status, after.output) == (0, run(original.with_name("stripped.elf"), board).output)


def test_elf64_holds_addresses_above_4_gib():
    start = 0x20_0000_0000
    symbol = Symbol("far", start, 4, STT_FUNC, 1)
    image = replace(bare_image("", "raw", {start: b"\x67\x80\0\0"}), arch="rv64", symbols=(symbol,))
    again = read_elf(write_elf(image), "")
    assert (again.arch, again.entry, again.segments, again.symbols) == ("rv64", start, image.segments, (symbol,))
