"""Bad input gets a clear message, and leaves no file behind."""

import shutil
import stat

import pytest

from bench.masking import seeded_key
from corpus.build import build
from tests.support import casehard_command
from tests.support.masking import MASKING, MEMORY, program

pytestmark = pytest.mark.toolchain


def harden(image, folder, *words):
    return casehard_command("harden", image, "-o", folder / "out.elf", *words)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_ends(done, status, words):
    assert (done.exit_code, done.stdout) == (status, "")
    assert words in done.stderr


def test_harden_makes_a_key_for_its_owner_alone_and_keeps_it(tiny, tmp_path):
    key = tmp_path / "device.key"
    first = harden(tiny.original, tmp_path, *MASKING, *MEMORY, "--key", key)
    assert (first.exit_code, stat.S_IMODE(key.stat().st_mode)) == (0, 0o600)
    said, made = " ".join(first.stdout.split()), contents(tmp_path)
    assert made.keys() == {"device.key", "out.elf"}
    assert "is a new key" in said
    assert "nobody sells" in said
    assert key.read_text().split()[3] not in "".join(first.output.split())

    second = harden(tiny.original, tmp_path, *MASKING, *MEMORY, "--key", key)
    assert (second.exit_code, contents(tmp_path)) == (0, made)
    assert "new key" not in " ".join(second.stdout.split())
    assert casehard_command("run", tmp_path / "out.elf", "--key", key).exit_code == 7


def test_harden_warns_of_a_key_that_others_can_read(tiny, tmp_path):
    (key := seeded_key(tmp_path)).chmod(0o644)
    done = harden(tiny.original, tmp_path, *MASKING, *MEMORY, "--key", key)
    assert "other users can read the key" in " ".join(done.stdout.split())


def test_harden_needs_a_key(tiny, tmp_path):
    assert_ends(harden(tiny.original, tmp_path, *MASKING, *MEMORY), 2, "needs --key")
    assert contents(tmp_path) == {}


def test_no_image_is_written_if_its_key_cannot_be(tiny, tmp_path):
    assert_ends(harden(tiny.original, tmp_path, *MASKING, *MEMORY, "--key", tmp_path / "absent" / "k"), 2, "absent")
    assert contents(tmp_path) == {}


def test_no_key_is_made_for_an_image_that_misses_the_policy(tiny, tmp_path):
    (policy := tmp_path / "policy.toml").write_text('version = 1\n[require]\nsealed-memory = "holds"')
    done = harden(tiny.original, tmp_path, *MASKING, *MEMORY, "--key", tmp_path / "k", "--policy", policy)
    assert (done.exit_code, contents(tmp_path).keys()) == (1, {"policy.toml"})


def test_a_limit_on_growth_holds_back_a_sealed_image(tiny, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("version = 1\n[growth]\nflash = 16")
    done = harden(tiny.original, tmp_path, *MASKING, *MEMORY, "--seal", "--key", tiny.key, "--policy", policy)
    assert (done.exit_code, contents(tmp_path).keys()) == (1, {"policy.toml"})


def test_a_key_without_the_pass_is_bad_usage(tiny, tmp_path):
    assert_ends(harden(tiny.original, tmp_path, *MEMORY, "--key", tmp_path / "k"), 2, "--key needs --pass")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("damage", [lambda _: "", lambda text: text[:50], lambda text: text.replace("a", "b", 3)])
def test_harden_leaves_a_damaged_key_as_it_is(tiny, tmp_path, damage):
    (key := tmp_path / "k").write_text(damage(tiny.key.read_text()))
    before = contents(tmp_path)
    assert_ends(harden(tiny.original, tmp_path, *MASKING, *MEMORY, "--key", key), 2, "damaged")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["run", "verify", "gadgets"])
@pytest.mark.parametrize("image", ["tiny", "tiny_sealed"])
def test_a_missing_damaged_or_wrong_key_is_named(request, tmp_path, command, image):
    subject = request.getfixturevalue(image)
    (damaged := tmp_path / "damaged").write_text(subject.key.read_text()[:-3])
    for key, words in ((tmp_path / "k", "does not exist"), (damaged, "damaged"), (seeded_key(tmp_path, 1), "another")):
        assert_ends(casehard_command(command, subject.path, "--key", key), 2, words)
    assert not (tmp_path / "k").exists()


@pytest.mark.parametrize("command", ["run", "verify"])
def test_a_masked_image_needs_its_key(tiny, command):
    assert_ends(casehard_command(command, tiny.path), 2, "give its key with --key")


@pytest.mark.parametrize("exists", [False, True], ids=["new", "old"])
@pytest.mark.parametrize("option", ["-o", "--report"])
def test_harden_writes_nothing_over_the_key(tiny, tmp_path, option, exists):
    key = tmp_path / "key.elf"
    if exists:
        shutil.copy(tiny.key, key)
    before = contents(tmp_path)
    assert_ends(harden(tiny.original, tmp_path, *MASKING, *MEMORY, "--key", key, option, key), 2, "key.elf")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("option", ["-o", "--report"])
def test_harden_writes_nothing_over_a_key_that_it_was_not_given(tiny, tmp_path, option):
    other = seeded_key(tmp_path, 1).rename(tmp_path / "other.elf")
    before = contents(tmp_path)
    done = harden(tiny.original, tmp_path, *MASKING, *MEMORY, "--key", tiny.key, option, other)
    assert_ends(done, 2, "it is a device's key")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["verify", "gadgets", "inspect", "check"])
@pytest.mark.parametrize("in_policy", [False, True], ids=["option", "policy"])
def test_no_report_replaces_the_key(tiny, tmp_path, command, in_policy):
    key, policy = shutil.copy(tiny.key, tmp_path / "k"), tmp_path / "policy.toml"
    policy.write_text('version = 1\nextends = "audit"\n' + '[target]\nkey = "k"' * in_policy)
    key_option = [] if in_policy else ["--key", key]
    done = casehard_command(command, tiny.path, "--policy", policy, "--report", key, *key_option)
    assert_ends(done, 2, str(key))
    assert key.read_bytes() == tiny.key.read_bytes()


def test_a_policy_names_its_key_relative_to_itself(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "device").mkdir()
    harden_table = '[harden]\npasses = ["instruction-masking"]\nmasking = "cfi"\nseal = true'
    (folder / "policy.toml").write_text(f'version = 1\n[target]\nkey = "k"\n{harden_table}')
    assert harden(tiny.original, tmp_path, *MEMORY, "--policy", "device/policy.toml").exit_code == 0
    assert contents(folder).keys() == {"k", "policy.toml"}
    assert casehard_command("verify", "out.elf", "--policy", "device/policy.toml").exit_code == 0
    assert casehard_command("run", "out.elf", "--policy", "device/policy.toml").exit_code == 7
    assert_ends(casehard_command("run", "out.elf", "--policy", "device/policy.toml", "--key", tiny.key), 2, "another")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((*MASKING, "--pass", "cfi"), "cannot be combined with cfi"),
        ((*MASKING, "--pass", "shadow-stack"), "cannot be combined with shadow-stack"),
        ((*MASKING, "--pass", "store-hardening"), "cannot be combined with store-hardening"),
        (("--seal",), "--seal needs --pass instruction-masking"),
        (("--masking", "cfi"), "--masking needs --pass instruction-masking"),
        ((*MASKING, "--masking", "cfi-split21"), "cfi-split21"),
        ((*MASKING, "--no-reclaim"), "--no-reclaim"),
        ((*MASKING, "--on-violation", "reset"), "halts on a violation"),
    ],
)
def test_options_that_contradict_masking_are_bad_usage(tiny, tmp_path, words, said):
    assert_ends(harden(tiny.original, tmp_path, *MEMORY, "--key", tmp_path / "k", *words), 2, said)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("program", "board", "said"),
    [
        ("idioms", "m3", "is for RV32, and the image is for armv7m"),
        ("riscv_idioms", "rv64", "is for RV32, and the image is for rv64"),
        ("riscv_idioms", "rv32-zb", "of the extension zb"),
    ],
)
def test_another_instruction_set_is_refused(tmp_path, program, board, said):
    assert_ends(harden(build(program, board), tmp_path, *MASKING, "--key", tmp_path / "k"), 3, said)
    assert contents(tmp_path) == {}


def test_an_instruction_of_zbb_is_refused_by_name(tmp_path):
    image = program(tmp_path / "in.elf", main=".option arch, +zbb\nclz a0, a0; ret")
    assert_ends(harden(image, tmp_path, *MASKING, *MEMORY, "--key", tmp_path / "k"), 3, "clz")
    assert contents(tmp_path).keys() == {"in.elf"}


def test_a_handler_that_leaves_by_ret_is_refused(tmp_path):
    probe = "la t0, 1f; csrrw t1, mtvec, t0; csrr t2, 0x7c0; addi a0, a0, 1; 1: csrw mtvec, t1; ret"
    image = program(tmp_path / "in.elf", main=probe)
    assert_ends(harden(image, tmp_path, *MASKING, *MEMORY, "--key", tmp_path / "k"), 3, "without an mret")
    assert contents(tmp_path).keys() == {"in.elf"}


def test_a_masked_image_is_not_masked_again(tiny, tmp_path):
    assert_ends(harden(tiny.path, tmp_path, *MASKING, *MEMORY, "--key", tiny.key), 3, "already")
    assert contents(tmp_path) == {}
