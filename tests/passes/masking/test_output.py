"""What a masked image holds, and what it and the reports must not."""

import base64
import re
import subprocess
import sys

import pytest

from bench.ground_truth import true_functions
from bench.masking import mask, run_on_model, seeded_key
from casehard.image.files import load
from casehard.model import manifest
from casehard.model.options import VARIANTS
from casehard.sealing.keys import read_key
from tests.support import casehard_command, patched
from tests.support.masking import LOOP, MASKING, MEMORY, program

pytestmark = pytest.mark.toolchain

RUN = 16


def runs_of(data):
    return {data[at : at + RUN] for at in range(len(data) - RUN + 1)}


@pytest.mark.parametrize("seal", [False, True], ids=["masked", "sealed"])
def test_no_plain_code_is_left(masked, small, seal):
    compressed = masked("riscv_idioms", "rv32", "gcc", "-O2", masking="cfi-split20", seal=True)
    for subject in [compressed] if seal else [small, masked("pointers", "rv32", "gcc", "-O2", masking="cfi-split")]:
        original = load(subject.original)
        bodies = (original.read(start, size) for start, size in true_functions(subject.original).items())
        plain = set().union(*map(runs_of, bodies))
        assert len(plain) > 1000
        assert plain <= runs_of(subject.original.read_bytes())
        assert not plain & runs_of(subject.path.read_bytes())


def test_only_sealing_hides_the_constants(small, small_sealed):
    assert b"HIJACKED" in small.path.read_bytes()
    assert b"HIJACKED" not in small_sealed.path.read_bytes()


def test_the_output_follows_from_the_image_the_key_and_the_variant(tmp_path, key):
    original, output = program(tmp_path / "loop.elf", main=LOOP.format(5)), tmp_path / "out.elf"

    def built(key, **options):
        mask(original, output, "rv32im", key, **options)
        return output.read_bytes(), load(output).read(0x8000_0000, 64)

    other = seeded_key(tmp_path, 1)
    choices = [
        (k, {"masking": name, "seal": seal}) for k in (key, other) for name in VARIANTS for seal in (False, True)
    ]
    first, second = ([built(k, **options) for k, options in choices] for _ in range(2))
    assert first == second
    assert len({code for _, code in first}) == len(choices)
    assert built(key) == built(key, masking="cfi-split20")


def test_another_process_makes_the_same_bytes(small, tmp_path):
    words = ["harden", small.original, *MASKING, *MEMORY, "--key", small.key, "--on-violation", "semihost", "-o"]
    command = [sys.executable, "-c", "from casehard.cli import main; main()", *words, tmp_path / "there.elf"]
    subprocess.run(command, check=True, capture_output=True, env={"PYTHONHASHSEED": "7"})
    assert casehard_command(*words, tmp_path / "here.elf").exit_code == 0
    assert (tmp_path / "there.elf").read_bytes() == (tmp_path / "here.elf").read_bytes()


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_counted_loop_reloads_no_mask(tmp_path, key, variant):
    def instructions(rounds):
        original, output = program(tmp_path / "loop.elf", main=LOOP.format(rounds)), tmp_path / "out.elf"
        mask(original, output, "rv32im", key, masking=variant)
        done = run_on_model(output, key)
        assert done.status == 7
        return done.instructions

    assert instructions(1100) - instructions(100) == 4 * 1000


def assert_no_secret(text, subject):
    secret = bytes.fromhex(subject.key.read_text().split()[3])
    assert secret.hex()[:16] not in text.lower()
    assert base64.b64encode(secret).decode()[:16] not in text
    masks = {*subject.code.masks.values(), read_key(subject.key).reset_mask}
    # A mask in the board's memory could be told from no address.
    masks = {value for value in masks if value >> 22 != 0x200}
    numbers = {int(digits, 16) for digits in re.findall(r"\b(?:0x)?([0-9a-fA-F]{7,8})\b", text)}
    numbers |= {int(digits) % (1 << 32) for digits in re.findall(r"-?\b\d{7,10}\b", text)}
    assert not numbers & masks
    # Reports show the instructions that load masks, with zero in the place of each.
    assert {int(value, 0) for value in re.findall(r"ecr\.(?:lui \w+|addi \w+, \w+), (-?\w+)", text)} <= {0}


def test_the_manifest_holds_no_secret(small):
    assert_no_secret(small.image.section(manifest.SECTION).data.decode(), small)


@pytest.mark.parametrize("style", ["text", "json", "sarif", "junit", "html"])
def test_no_report_shows_a_key_or_a_mask(tiny, tmp_path, style):
    (load_of_mask,) = tiny.find("ecr.lui emb", "ecr.addi emb", "jal ra", count=1)
    broken = patched(tiny.path, tmp_path / "broken.elf", tiny.flipped(load_of_mask, 1 << 20))
    again = ["harden", tiny.original, "-o", tmp_path / "out.elf", *MASKING, *MEMORY, "--masking", "cfi-split"]
    shown = ""
    for status, words in (
        (0, again),
        (0, ["verify", tiny.path]),
        (1, ["verify", broken]),
        (0, ["gadgets", tiny.path]),
        (2, ["gadgets", broken]),
        (0, ["inspect", tiny.path]),
        (1, ["check", tiny.path, broken, "--policy", "hardened"]),
        (0, ["diff", tiny.original, tiny.path]),
    ):
        done = casehard_command(*words, "--key", tiny.key, "--format", style)
        assert done.exit_code == status, done.output
        assert done.stderr if status == 2 else done.stdout
        shown += done.stdout + done.stderr
    assert "wrong-mask" in shown
    assert "ecr.lui" in shown or style in ("sarif", "junit")  # which list no gadgets
    assert_no_secret(shown, tiny)


def test_a_violation_shows_no_key_or_mask(small):
    done = casehard_command("run", small.path, "--key", small.key, "return")
    assert "violation" in done.stderr
    assert_no_secret(done.stdout + done.stderr, small)
