import contextlib
import struct
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import casehard
from casehard.image.arm_attributes import architecture
from casehard.image.elf_reader import read_elf
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from corpus.build import build
from tests.support import assert_runs_the_same, in_matrix, manifest_of, tool


@pytest.mark.toolchain
def test_an_image_survives_writing_and_reading():
    image = load(build("idioms", "stm32").with_name("full.elf"))
    again = read_elf(write_elf(image), image.name)
    assert (again.segments, set(again.symbols)) == (image.segments, set(image.symbols))
    *kept, fill = again.sections
    assert ([fill.span], again.gaps) == (image.gaps, [])
    assert [replace(section, link="") for section in kept] == [replace(section, link="") for section in image.sections]


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "stm32"])
def test_binutils_read_the_output(hardened, board):
    _, output = hardened("idioms", board, symbols=True)
    assert "Thumb-2" in tool("readelf", "--all", "--lint", output)
    listing = tool("objdump", "-d", output)
    assert "UNDEFINED" not in listing
    assert "strht" in listing
    assert "<__casehard_boot>:" in listing


@pytest.mark.toolchain
def test_the_output_loads_only_flash_and_is_no_larger_than_its_contents(hardened):
    _, output = hardened("idioms", "stm32")
    loaded = load(output).loaded
    assert 0x0800_0000 == loaded[0].start < loaded[-1].end < 0x0810_0000
    records = (".debug_frame", ".casehard.addresses", ".casehard.manifest")
    rest = output.stat().st_size - sum(load(output).section(name).size for name in records)
    assert rest < 1.3 * sum(span.size for span in loaded)


@pytest.mark.toolchain
def test_given_symbols_are_kept_and_follow_their_functions(hardened):
    original, output = hardened("idioms", "stm32", symbols=True)
    before = {symbol.name: symbol.value for symbol in load(original.with_name("full.elf")).symbols}
    after = {symbol.name: symbol.value for symbol in load(output).symbols}
    assert {name for name in before if not name.startswith("$")} <= after.keys()
    assert (after["seed"], after["lookalikes"]) == (before["seed"], before["lookalikes"])
    assert after["main"] - 1 in {span.start for span in manifest_of(output).functions}
    assert_runs_the_same(original, output, "stm32")


@pytest.mark.toolchain
def test_gdb_stops_in_a_moved_function(hardened):
    _, output = hardened("idioms", "stm32", symbols=True)
    qemu = "timeout 20 qemu-system-arm -M netduinoplus2 -nic none -display none -serial none -monitor none"
    target = f"target remote | {qemu} -semihosting-config enable=on,target=gdb -S -gdb stdio -kernel {output}"
    commands = [target, "break dense_switch", "continue", "x/2i $pc", "info symbol $lr", "kill"]
    gdb = ["gdb-multiarch", "-batch", "-nx", *(word for command in commands for word in ("-ex", command)), output]
    printed = subprocess.run(gdb, capture_output=True, text=True, timeout=60, check=False).stdout
    assert "in dense_switch ()" in printed
    assert "main + " in printed


@pytest.mark.toolchain
def test_debug_information_is_dropped_with_a_note(tmp_path):
    result = casehard.harden(build("drivers", "stm32", "gcc", "-Og -g").with_name("full.elf"), tmp_path / "out.elf")
    assert "debug information" in result.notes[0]
    assert ".debug_info" not in tool("readelf", "-S", tmp_path / "out.elf")


@pytest.mark.toolchain
def test_an_image_without_section_headers_hardens(tmp_path):
    original = build("drivers", "stm32")
    data = bytearray(original.read_bytes())
    struct.pack_into("<I", data, 32, 0)
    struct.pack_into("<HH", data, 48, 0, 0)
    (tmp_path / "bare.elf").write_bytes(data)
    result = casehard.harden(tmp_path / "bare.elf", tmp_path / "out.elf")
    assert "since the file does not say" in result.assumptions[0]
    assert_runs_the_same(original, tmp_path / "out.elf", "stm32")


def _attributes(tags):
    part = b"\x01" + struct.pack("<I", 5 + len(tags)) + tags
    return b"A" + struct.pack("<I", 10 + len(part)) + b"aeabi\0" + part


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (b"\x057-M\0\x06\x0a\x07M", "armv7m"),
        (b"\x30\x01\x43text\0\x06\x11", "armv8m"),
        (b"\x06\x0a\x07A", "arm"),
        (b"\x06\x0c", "armv6m"),
        (b"\x05never ends", None),
    ],
)
def test_the_architecture_comes_from_the_attributes(tags, expected):
    assert architecture(_attributes(tags)) == expected


@given(st.binary(max_size=40))
def test_any_attributes_can_be_read(data):
    for section in (data, _attributes(data)):
        assert architecture(section) in (None, "arm", "armv6m", "armv7m", "armv7em", "armv8m")


@pytest.mark.parametrize("examples", [100, in_matrix(400)])
def test_a_damaged_file_hardens_or_gets_one_of_our_errors(sample, examples):
    damaged, output = sample.with_name("damaged.elf"), sample.with_name("out.elf")

    @settings(max_examples=examples)
    @given(st.lists(st.tuples(st.integers(0, 1 << 16), st.integers(0, 255)), min_size=1, max_size=6))
    def damage(changes):
        data = bytearray(sample.read_bytes())
        for position, value in changes:
            data[position * 31 % len(data)] = value
        damaged.write_bytes(data)
        with contextlib.suppress(casehard.CasehardError):
            casehard.harden(damaged, output)
            assert casehard.verify(output).passed

    damage()
