import struct
from dataclasses import replace
from pathlib import Path

import pytest

from casehard.image.elf import STT_FUNC
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.image.image import Symbol
from casehard.model.errors import InputError
from casehard.model.ranges import Range, parse_range
from tests.support import as_json, casehard_command, patched, tool


def test_harden_prints_the_gadgets_before_and_after(sample):
    done = casehard_command("harden", sample, "-o", sample.with_name("out.elf"))
    assert done.exit_code == 0
    for words in ("and verified", "before", "after", "reachable", "Assumed"):
        assert words in done.stdout
    assert casehard_command("verify", sample.with_name("out.elf")).exit_code == 0


def test_pass_none_says_that_the_output_is_unprotected(sample):
    done = casehard_command("harden", sample, "-o", sample.with_name("out.elf"), "--pass", "none")
    assert "unprotected" in done.stdout
    assert "verified" not in done.stdout


def test_every_command_speaks_json(sample):
    output = sample.with_name("out.elf")
    hardening = as_json("harden", sample, "-o", output)
    assert hardening["gadgets_after"] == as_json("gadgets", output)["summary"]
    assert {"schema": 1, "command": "verify", **hardening["verification"]} == as_json("verify", output)
    functions = as_json("inspect", sample)["functions"]
    assert all(function["address"] % 2 == 0 and function["size"] > 0 for function in functions)
    gadgets = as_json("gadgets", sample)
    assert len(gadgets["gadgets"]) == gadgets["summary"]["found"] == gadgets["summary"]["reachable"]
    assert {"address", "text", "reachable"} <= gadgets["gadgets"][0].keys()
    assert as_json("inspect", output)["hardened"]


@pytest.mark.parametrize("style", ["text", "json"])
def test_a_report_can_go_to_a_file(sample, style):
    report = sample.with_name("report")
    done = casehard_command("gadgets", sample, "--format", style, "--report", report)
    assert done.stdout == ""
    assert "pop {" in report.read_text()
    assert "stitchable" in report.read_text()


@pytest.mark.toolchain
def test_the_same_input_gives_the_same_bytes(hardened, tmp_path):
    original, output = hardened("idioms", "stm32")
    words = "--on-violation", "semihost", "--isolation", "mpu"
    assert casehard_command("harden", original, "-o", tmp_path / "again.elf", *words).exit_code == 0
    assert (tmp_path / "again.elf").read_bytes() == output.read_bytes()


def _with(data, offset, layout, value):
    changed = bytearray(data)
    struct.pack_into(layout, changed, offset, value)
    return bytes(changed)


DAMAGE = {
    "is empty": lambda data: b"",
    "an ELF header has 52 bytes": lambda data: data[:10],
    "cut short": lambda data: data[:300],
    "not an ELF file": lambda data: b"hello\n",
    "no end record": lambda data: b":020000040800F2\n",
    "line 2": lambda data: b":020000040800F2\n:0100000000FE\n:00000001FF\n",
    "x86-64": lambda data: _with(data, 18, "<H", 62),
    "little-endian": lambda data: _with(data, 5, "B", 2),
    "object file": lambda data: _with(data, 16, "<H", 1),
    "claims 65535 segments": lambda data: _with(data, 44, "<H", 0xFFFF),
    "segment 0 ends at byte": lambda data: _with(data, 52 + 16, "<I", 0xF000_0000),
    "the limit is 1 GB": lambda data: _with(data, 52 + 20, "<I", 0xC000_0000),
    "disagrees with the segments": lambda data: _with(data, 52 + 8, "<I", 0x0900_0000),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("command", ["harden", "inspect", "verify", "gadgets", "init"])
def test_a_bad_file_gets_status_2_and_its_cause(sample, command, cause):
    sample.write_bytes(DAMAGE[cause](sample.read_bytes()))
    output = sample.with_name("out.elf")
    output.write_text("earlier")
    done = casehard_command(command, sample, *(["-o", output] if command == "harden" else []))
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1
    assert output.read_text() == "earlier"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-o", "sample.elf"], "would replace"),
        (["-o", "out.elf", "--report", "sample.elf"], "would replace"),
        (["-o", "missing/out.elf"], "not a folder"),
        (["-o", "."], "not a regular file"),
        (["-o", "out.elf", "--ram", "0x20000000"], "ORIGIN:LENGTH"),
        (["-o", "out.elf", "--ram", "0x20000000:0"], "empty"),
        (["-o", "out.elf", "--stack", "lots"], "not a number"),
        (["-o", "out.elf", "--pass", "none", "--pass", "cfi"], "cannot be combined"),
    ],
)
def test_bad_usage_gets_status_2(sample, monkeypatch, words, cause):
    monkeypatch.chdir(sample.parent)
    before = sample.read_bytes()
    done = casehard_command("harden", "sample.elf", *words)
    assert done.exit_code == 2
    assert cause in done.stderr
    assert (list(sample.parent.iterdir()), sample.read_bytes()) == ([sample], before)


def test_a_missing_file_or_a_folder_gets_status_2(tmp_path):
    assert casehard_command("inspect", tmp_path / "missing.elf").exit_code == 2
    assert casehard_command("inspect", tmp_path).exit_code == 2


@pytest.mark.toolchain
def test_a_hardened_image_is_refused(hardened, tmp_path):
    done = casehard_command("harden", hardened("idioms", "m3")[1], "-o", tmp_path / "out.elf")
    assert done.exit_code == 3
    assert "already" in done.stderr


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("board", "name"), [("qemu_arm", "A32"), ("qemu_arm64", "linked AArch64"), ("qemu-riscv64", "moves itself")]
)
def test_what_can_only_be_audited_is_refused_by_name(board, name, tmp_path):
    image = f"/usr/lib/u-boot/{board}/uboot.elf"
    done = casehard_command("harden", image, "-o", tmp_path / "out.elf")
    assert (done.exit_code, list(tmp_path.iterdir())) == (3, [])
    assert name in done.stderr
    assert name in as_json("inspect", image)["obstacles"][0]["reason"]
    assert casehard_command("verify", image).exit_code == 1


@pytest.mark.toolchain
def test_what_is_guessed_about_a_hex_file_is_printed(sample):
    tool("objcopy", "-O", "ihex", sample, sample.with_suffix(".hex"))
    done = casehard_command("harden", sample.with_suffix(".hex"), "-o", sample.with_name("out.hex"))
    assert done.exit_code == 0
    assert all(words in done.stdout for words in ("the variables lie in", "(--arch)", "out.hex.elf"))


def test_ranges_are_read_as_people_write_them():
    assert parse_range("0x2000_0000:128K") == parse_range("536870912:0X20000") == Range(0x2000_0000, 0x2002_0000)
    assert parse_range("0:2m") == parse_range(" 00 : 2 MB") == Range(0, 2 << 20)
    with pytest.raises(InputError):
        parse_range("0:-1")


def test_a_symbol_stays_text_in_a_report(sample):
    casehard_command("harden", sample, "-o", sample.with_name("out.elf"))
    image = load(sample.with_name("out.elf"))
    function = next(symbol for symbol in image.symbols if symbol.name.startswith("function_"))
    hostile = Symbol("[/red]\x1b[2J\nverified", function.value, 2, STT_FUNC, 1, 0, function.section)
    sample.write_bytes(write_elf(replace(image, symbols=(hostile,))))
    done = casehard_command("verify", patched(sample, sample.with_name("bad.elf"), {function.value - 1: b"\x00\xb7"}))
    assert "[/red]\\x1b[2J\\nverified" in done.stdout


def test_the_manuals_python_example_runs(sample, monkeypatch):
    monkeypatch.chdir(sample.parent)
    sample.rename("vendor.elf")
    page = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    exec(page.partition("```python\n")[2].partition("```")[0], {})
    assert Path("hardened.elf").exists()
