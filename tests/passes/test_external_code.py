"""Calls into a ROM or a radio stack, at ranges that the policy names."""

import subprocess
from dataclasses import replace

import pytest

import casehard
from casehard import ExemptCode, Range
from corpus.boards import BOARDS, run
from corpus.build import build, build_for
from corpus.options import options_for
from corpus.recipes import FIRMWARE
from tests.support import VIOLATION, casehard_command

ROMS = {"m3": 0x30_0000, "m0": 0x30_0000, "rv32": 0x8050_0000}
APP = 0x2_0000


def foreign(board_name, source, output, *flags):
    """QEMU's options that load it."""
    board = BOARDS[board_name]
    dialect = [] if board.is_riscv else ["-mthumb"]
    command = [board.tool("gcc"), *dialect, *board.flags.split(), "-Os", "-nostdlib", "-Wl,-e0,-n", *flags]
    subprocess.run([*command, FIRMWARE / "vendor" / source, "-o", output], check=True)
    return "-device", f"loader,file={output}"


def with_rom(board, folder, compiler="gcc", flags="-O2"):
    places = {".table": 0, ".entry": 0x100, ".text": 0x200, ".beyond": 0x1000}
    starts = (f"-Wl,--section-start={name}={ROMS[board] + offset:#x}" for name, offset in places.items())
    rom = foreign(board, "rom.c", folder / "rom.elf", *starts)
    options = options_for(board, exempt=ExemptCode(external=[Range(ROMS[board], ROMS[board] + 0x1000)]))
    return build("external", board, compiler, f"{flags} -DROM={ROMS[board]:#x}"), options, rom


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("board", "more"),
    [("m3", {}), ("m3", {"reclaim": False}), ("m0", {}), ("rv32", {}), ("rv32", {"isolation": "checks"})],
)
def test_the_rom_is_called_and_calls_back_and_other_targets_stay_closed(board, more, tmp_path):
    (original, options, rom), output = with_rom(board, tmp_path), tmp_path / "out.elf"
    result = casehard.harden(original, output, replace(options, **more))
    assert all("external code" in verdict.conditions[0] for verdict in result.verification.properties)
    assert any("old addresses" in text for text in result.verification.properties[0].conditions) >= ("reclaim" in more)
    before, after = (run(image, board, extra=rom) for image in (original, output))
    assert (before.status, after.status, after.output) == (0, 0, before.output)
    for attack in ("call-middle", "beyond"):
        assert [run(image, board, attack, extra=rom).status for image in (original, output)] == [66, VIOLATION]


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_only_the_policy_can_trust_a_range(board, tmp_path):
    (original, options, _), output = with_rom(board, tmp_path), tmp_path / "out.elf"
    casehard.harden(original, output, options)
    assert casehard.verify(output, options).passed
    assert {finding.rule for finding in casehard.verify(output).findings} == {"unchecked-call", "unknown-code"}
    smaller = ExemptCode(external=[Range(ROMS[board], ROMS[board] + 0x800)])
    assert [finding.rule for finding in casehard.verify(output, replace(options, exempt=smaller)).findings] == [
        "unchecked-call"
    ]
    in_ram = ExemptCode(external=[*options.exempt.external, options.ram[0]])
    assert not casehard.verify(output, replace(options, exempt=in_ram)).passed


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('external = ["0x08000000:4K"]', "overlaps the image"),
        ("external-vectors = true", "name the code"),
        ('external = ["0xffffff00:4K"]', "32-bit"),
        ('unhardened = ["mian"]', "no function of the image"),
        ('unhardened = ["0x100:4"]', "loads nothing"),
    ],
)
def test_a_wrong_policy_is_bad_input(sample, lines, message):
    (policy := sample.with_name("p.toml")).write_text(f"version = 1\n[trusted]\n{lines}\n")
    done = casehard_command("harden", sample, "-o", sample.with_name("out.elf"), "--policy", policy)
    assert (done.exit_code, message in done.stderr) == (2, True)


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "m0"])
def test_a_radio_stack_keeps_the_vectors(board, tmp_path):
    original, output = build_for("radio_app", replace(BOARDS[board], flash=APP), tmp_path), tmp_path / "out.elf"
    radio = foreign(board, "radio.S", tmp_path / "radio.elf", f"-DAPP={APP}", "-Ttext=0")
    options = options_for(board)
    assert casehard.inspect(original, options).policy == (
        "[trusted]",
        'external = ["0x00000000:0x20000"]',
        "external-vectors = true",
    )
    trusting = replace(options, exempt=ExemptCode(external=[Range(0, APP)], external_vectors=True))
    casehard.harden(original, output, trusting)
    for image in (original, output):
        done = run(image, board, extra=radio, address=APP)
        assert (done.status, done.output) == (0, "501 5\n")
    without = replace(options, exempt=ExemptCode(external=[Range(0, APP)]))
    assert {finding.rule for finding in casehard.verify(output, without).findings} == {
        "memory-map",
        "undispatched-handler",
    }


def test_it_is_no_data_page(sample):
    flash, external = Range(0x0800_0000, 0x0810_0000), Range(0x0808_0000, 0x0809_0000)
    options = casehard.Options(flash=[flash], spare_flash=[Range(0x0801_0000, 0x0802_0000)], isolation="checks")
    trusting = replace(options, exempt=ExemptCode(external=[external]))
    writable = casehard.harden(sample, sample.with_name("out.elf"), trusting).verification.writable
    assert not any(map(external.overlaps, writable))
    casehard.harden(sample, sample.with_name("open.elf"), options)
    assert [finding.rule for finding in casehard.verify(sample.with_name("open.elf"), trusting).findings] == [
        "memory-map"
    ]
