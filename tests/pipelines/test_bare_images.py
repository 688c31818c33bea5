"""Hardening from and to the formats that have no sections."""

import shutil

import pytest

import casehard
from casehard import Range
from casehard.image.files import load
from corpus.boards import run
from corpus.build import build
from corpus.options import options_for
from tests.support import VIOLATION, assert_runs_the_same, tool
from tests.support.programs import convert, cortex_m

pytestmark = pytest.mark.toolchain


def bare(program, board, folder, name="in.hex"):
    tool("objcopy", "-O", "ihex" if name.endswith(".hex") else "binary", build(program, board), folder / name)
    return folder / name


@pytest.mark.parametrize(("source", "suffix"), [("in.hex", ".hex"), ("in.bin", ".bin"), ("in.hex", ".srec")])
def test_a_bare_image_runs_the_same_and_stops_an_attack(source, suffix, tmp_path):
    output = tmp_path / f"out{suffix}"
    casehard.harden(bare("victim", "m3", tmp_path, source), output, options_for("m3"))
    assert casehard.verify(output).passed
    assert casehard.check(output, "hardened").passed
    companion = shutil.copy(f"{output}.elf", tmp_path / "companion.elf")
    kind = {".hex": "ihex", ".bin": "binary", ".srec": "srec"}[suffix]
    tool("objcopy", "-I", kind, "-O", "binary", output, tmp_path / "companion.bin")  # what `run` loads
    assert run(companion, "m3").output == run(build("victim", "m3"), "m3").output
    assert (run(build("victim", "m3"), "m3", "call-middle").status, run(companion, "m3", "call-middle").status) == (
        66,
        VIOLATION,
    )


def test_a_companion_elf_vouches_only_for_its_own_bytes(tmp_path):
    output = tmp_path / "out.bin"
    casehard.harden(bare("victim", "m3", tmp_path), output, options_for("m3"))
    data = output.read_bytes()
    for changed in (data[:600] + bytes([data[600] ^ 1]) + data[601:], data + b"\x70\x47", data[:-4]):
        output.write_bytes(changed)
        assert not casehard.verify(output).passed


def test_configuration_words_come_out_as_they_went_in(tmp_path):
    source = bare("victim", "m3", tmp_path)
    *records, end = source.read_text().splitlines()
    source.write_text("\n".join([*records, ":020000041000EA", ":0410C0000102030422", end]))
    casehard.harden(source, tmp_path / "out.hex", options_for("m3"))
    image = load(tmp_path / "out.hex")
    assert (image.loaded[-1], image.read(0x1000_10C0, 4)) == (Range(0x1000_10C0, 0x1000_10C4), b"\1\2\3\4")


@pytest.mark.parametrize("name", ["in.hex", "in.bin"])
def test_what_start_up_copies_to_ram_is_found_by_running_it(name, tmp_path):
    result = casehard.harden(bare("ram_code", "stm32", tmp_path, name), tmp_path / "out.elf", options_for("stm32"))
    assert any("copies to RAM" in text for text in result.assumptions)
    assert_runs_the_same(build("ram_code", "stm32"), tmp_path / "out.elf", "stm32")


def test_ram_that_start_up_does_not_fill_is_no_code(tmp_path):
    image = cortex_m(tmp_path / "in.elf", main="ldr r0, =0x20000001; bx r0")
    with pytest.raises(casehard.RefusalError, match="where start-up copies no code"):
        casehard.harden(convert(image, "ihex", tmp_path / "in.hex"), tmp_path / "out.hex")


def test_an_image_that_copies_itself_through_a_mirror_is_refused(tmp_path):
    copy = "ldr r0, =0x80000000; ldr r1, =0x10000000; ldr r2, =0x10000060; ldr r4, =0x08000060"
    image = cortex_m(tmp_path / "in.elf", main=f"{copy}; 1: ldm r0!, {{r3}}; stm r1!, {{r3}}; cmp r1, r2; blo 1b; b .")
    with pytest.raises(casehard.RefusalError, match="copies itself"):
        casehard.harden(image, tmp_path / "out.elf")
