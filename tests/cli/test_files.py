"""No command loses a file, and status 1 means only that a requirement is not met."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from casehard import api
from casehard.reports.recognition import is_our_report
from tests.support import casehard_command

STORED = Path(__file__).parents[1] / "released/0.1"
HARDEN = "harden", "first.elf", "--ram", "0x20000000:2M", "--no-boot-test"
NONCE = "00" * 32


@pytest.fixture(scope="module")
def first_outputs(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("outputs")):
        shutil.copy(STORED / "originals/bare-m3.elf", "first.elf")
        assert casehard_command(*HARDEN, "-o", "a.hex", "--report", "a.json").exit_code == 0
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(first_outputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first_outputs, tmp_path / "work"))


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def assert_changes_nothing(*words, cause):
    before, done = contents(), casehard_command(*words)
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr
    assert contents() == before


def in_process(*words, prelude="", **streams):
    script = f"{prelude}\nfrom casehard.cli import main; main()"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, "-c", script, *words], check=False, text=True, timeout=60, **streams)


def test_a_report_replaces_nothing_else():
    Path("notes.txt").write_text("board 7: verified\nby the lab\n")
    Path("package.json").write_text('{"schema": 1, "name": "mine"}')
    for name in ("first.elf", "notes.txt", "package.json"):
        assert_changes_nothing("verify", "a.hex", "--report", name, cause="is no report of casehard")
    assert_changes_nothing("verify", "a.hex", "--report", "a.hex.elf", cause="would replace a.hex.elf")
    assert_changes_nothing(*HARDEN, "-o", "b.hex", "--report", "b.hex.elf", cause="would replace b.hex.elf")
    baseline = "check", "a.hex", "--policy", "missing.toml", "--baseline", "a.json", "--report", "a.json"
    assert_changes_nothing(*baseline, cause="would replace a.json")


def test_every_report_is_known_as_ours():
    attested = STORED / "attestation.txt", STORED / "enclaves-rv32.elf", "--key", STORED / "device.key"
    commands = [
        *(("verify", "a.hex", "--format", style) for style in ("text", "json", "sarif", "junit", "html")),
        ("verify", "first.elf"),
        ("inspect", "a.hex"),
        (*HARDEN, "-o", "b.elf"),
        ("gadgets", "a.hex"),
        ("gadgets", "a.hex", "--text", "no such instruction"),
        ("check", "a.hex", "--policy", "hardened"),
        ("check", "a.hex", "first.elf", "--policy", "hardened"),
        ("diff", "a.json", "a.json"),
        ("locate", "a.hex", "0x4"),
        ("boot-test", "first.elf", "a.hex", "--seeds", "1", "--length", "0.1"),
        ("attest", *attested, "--nonce", NONCE),
        ("parts", "STM32F103C8"),
        ("parts", "nRF52"),
    ]
    for words in commands:
        Path("report").write_bytes(b"")
        assert casehard_command(*words, "--report", "report").exit_code in (0, 1), words
        assert is_our_report(Path("report").read_bytes()), words
    assert is_our_report((STORED / "baseline.json").read_bytes())
    assert casehard_command("verify", "a.hex", "--report", "a.json").exit_code == 0
    assert '"command": "verify"' in Path("a.json").read_text()


def test_a_companion_replaces_only_a_companion():
    shutil.copy("first.elf", "b.hex.elf")
    assert_changes_nothing(*HARDEN, "-o", "b.hex", cause="would replace b.hex.elf, which casehard did not write")
    Path("a.hex").unlink()
    for _ in range(2):
        assert casehard_command(*HARDEN, "-o", "a.hex", "--pass", "none").exit_code == 0


def test_a_report_can_go_to_standard_output():
    before = contents()
    assert casehard_command("verify", "a.hex", "--report", "-").stdout.startswith("a.hex: verified")
    assert contents() == before
    Path("ci.log").write_text("earlier\n")
    with Path("ci.log").open("a") as log:
        assert in_process("verify", "a.hex", "--report", "/dev/stdout", stdout=log).returncode == 0
    assert Path("ci.log").read_text().startswith("earlier\na.hex: verified")


def test_a_missing_or_stale_companion_is_named():
    assert casehard_command(*HARDEN, "-o", "b.hex", "--pass", "cfi").exit_code == 0
    Path("b.hex.elf").replace("a.hex.elf")
    for command in (["verify"], ["check", "--policy", "hardened"]):
        for image, cause in (("a.hex", "a.hex.elf does not match it"), ("b.hex", "b.hex.elf, which harden writes, is")):
            done = casehard_command(*command, image)
            assert (done.exit_code, cause in done.stdout) == (1, True)


def test_names_that_cannot_be_used_give_status_2():
    Path("loop").symlink_to("loop")
    for name, cause in (("loop", "symbolic links"), ("x" * 300, "too long"), ("first.elf/x", "")):
        assert_changes_nothing("verify", name, cause=cause)
        assert_changes_nothing("verify", "a.hex", "--policy", f"{name}/policy.toml", cause=cause)
        assert_changes_nothing("verify", "a.hex", "--report", name, cause=cause)
        assert_changes_nothing(*HARDEN, "-o", name, cause=cause)
        assert_changes_nothing("runtime", "sfi", name, cause="cannot make the folder")
    for line in ('extends = "a\\u0000.toml"', 'target.key = "a\\u0000"', 'target.linker-script = "a\\u0000"'):
        Path("nul.toml").write_text(f"version = 1\n{line}")
        assert_changes_nothing(*HARDEN, "-o", "b.elf", "--policy", "nul.toml", cause="NUL")


def test_a_read_only_folder_is_found_before_the_work_starts(monkeypatch):
    def refuse(*_, **__):  # permissions do not bind root, as whom the tests may run
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "open", refuse)
    monkeypatch.setattr("casehard.pipelines.hardening.attempt", None)
    assert_changes_nothing(*HARDEN, "-o", "b.elf", cause="cannot write b.elf: Read-only file system")


def test_an_error_leaves_no_stale_report():
    Path("typo.toml").write_text('version = 1\nextend = "hardened"')
    assert casehard_command("check", "a.hex", "--policy", "typo.toml", "--report", "a.json").exit_code == 2
    assert not Path("a.json").exists()


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_nothing_is_replaced_if_the_last_file_fails(monkeypatch, step):
    calls, real = [], getattr(os, step)

    def fail_for_the_third(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*arguments)

    monkeypatch.setattr(os, step, fail_for_the_third)
    assert_changes_nothing(*HARDEN, "-o", "a.hex", "--pass", "cfi", "--report", "b.json", cause="b.json: No space")


def test_nothing_is_replaced_if_standard_output_fails():
    before = contents()
    with Path("/dev/full").open("w") as full:
        done = in_process(*HARDEN, "-o", "a.hex", "--pass", "cfi", stdout=full)
    assert (done.returncode, done.stderr) == (2, "casehard: cannot write to standard output: No space left on device\n")
    assert contents() == before
    reader, writer = os.pipe()
    os.close(reader)
    done = in_process("verify", "a.hex", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize(("step", "number"), [("fsync", signal.SIGINT), ("replace", signal.SIGTERM)])
def test_a_signal_leaves_all_the_old_files_or_all_the_new(step, number):
    prelude = f"""import os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
real = os.{step}
os.{step} = lambda *arguments: (real(*arguments), os.kill(os.getpid(), {int(number)}))"""
    before = contents()
    done = in_process(*HARDEN, "-o", "a.hex", "--pass", "cfi", "--report", "a.json", prelude=prelude)
    assert (done.returncode, done.stderr, contents().keys()) == (-number, "", before.keys())
    changed = {name for name, data in contents().items() if data != before[name]}
    assert changed == (set() if step == "fsync" else {"a.hex", "a.hex.elf", "a.json"})


def test_an_internal_error_has_its_own_status(monkeypatch):
    monkeypatch.setattr(api, "verify", lambda *_, **__: {}["missing"])
    done = casehard_command("verify", "a.hex")
    assert (done.exit_code, "internal error" in done.stderr, "KeyError" in done.stderr) == (4, True, True)


def test_no_baseline_or_waiver_excuses_a_required_property():
    gate = "check", "first.elf", "--policy"
    assert casehard_command(*gate, "hardened", "--report", "old.json").exit_code == 1
    waiver = '[[waivers]]\nrule = "no-manifest"\nreason = "later"'
    Path("waiving.toml").write_text(f'version = 1\nextends = "hardened"\n{waiver}')
    for words in (("hardened", "--baseline", "old.json"), ("hardened", "--baseline", "first.elf"), ("waiving.toml",)):
        done = casehard_command(*gate, *words)
        assert (done.exit_code, "no baseline or waiver excuses" in done.stdout) == (1, True)
