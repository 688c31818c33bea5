"""A flash driver keeps its privilege, and its callers gain none."""

from dataclasses import replace
from functools import cache

import pytest

import casehard
from casehard import InputError, PointerArgument, PrivilegedCode, Range, RefusalError
from casehard.image.files import load
from corpus.boards import BOARDS, run
from corpus.build import build
from corpus.options import options_for
from tests.support import VIOLATION, assert_runs_the_same, manifest_of, patched

HIJACKED = 66
TARGETS = [("m3", "mpu"), ("m3", "checks"), ("m0", "checks"), ("rv32", "pmp"), ("rv32", "checks"), ("rv64", "pmp")]
MISUSES = ["deputy", "patch-code", "before-page", "past-page"]


def original(board):
    return build("privileged", board).with_name("full.elf")


def driver(board):
    page = BOARDS[board].flash + 0x1F_0000
    arguments = [
        PointerArgument(entry="flash_write", pointer=0, size_from=2, within=Range(page, page + 4096)),
        PointerArgument(entry="flash_read_word", pointer=0, size=8 if board == "rv64" else 4),
    ]
    return PrivilegedCode(functions=["flash_*", "driver_copy"], entries=["flash_*"], arguments=arguments)


def address_of(path, name):
    return next(symbol.value for symbol in load(path).symbols if symbol.name == name)


@pytest.fixture(scope="module")
def hardened(tmp_path_factory):
    @cache
    def harden(board, isolation):
        output = tmp_path_factory.mktemp("privileged") / "hardened.elf"
        options = options_for(board, isolation=isolation, privileged=driver(board))
        return output, options, casehard.harden(original(board), output, options)

    return harden


@pytest.mark.toolchain
@pytest.mark.parametrize(("board", "isolation"), TARGETS)
def test_the_driver_works_and_cannot_be_misused(hardened, board, isolation):
    output, _, _ = hardened(board, isolation)
    assert_runs_the_same(original(board), output, board)
    for scenario in MISUSES:
        assert (run(original(board), board, scenario).status, scenario) == (HIJACKED, scenario)
        assert (run(output, board, scenario).status, scenario) == (VIOLATION, scenario)
    assert run(output, board, "wrap-around").status == VIOLATION
    old = address_of(original(board), "driver_copy")
    new = manifest_of(output).privileged["driver_copy"].start | old & 1
    assert run(original(board), board, f"by-pointer@{old:x}").status == HIJACKED
    assert [run(output, board, f"by-pointer@{address:x}").status for address in (old, new)] == [VIOLATION] * 2


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_it_needs_both_the_trust_and_the_checks(board, tmp_path):
    casehard.harden(original(board), tmp_path / "plain.elf", options_for(board))
    assert run(tmp_path / "plain.elf", board).status == VIOLATION
    unchecked = options_for(board, privileged=replace(driver(board), arguments=()))
    casehard.harden(original(board), tmp_path / "unchecked.elf", unchecked)
    assert run(tmp_path / "unchecked.elf", board, "deputy").status == HIJACKED
    stricter = casehard.verify(tmp_path / "unchecked.elf", options_for(board, privileged=driver(board)))
    assert {finding.rule for finding in stricter.findings} == {"secure-api"}


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_trust_comes_from_the_policy_and_is_reported(hardened, board):
    output, options, result = hardened(board, "pmp" if board == "rv32" else "mpu")
    listed = "\n".join(result.verification.assumptions)
    assert all(f"{name} (" in listed for name in ("flash_write", "flash_read_word", "driver_copy"))
    assert casehard.verify(output, options).passed
    assert not casehard.verify(output).passed
    fewer = replace(options, privileged=replace(options.privileged, entries=["flash_write"]))
    assert {finding.rule for finding in casehard.verify(output, fewer).findings} == {"secure-api"}


@pytest.mark.toolchain
@pytest.mark.parametrize(("board", "isolation"), [("m3", "mpu"), ("m0", "checks"), ("rv32", "pmp")])
def test_a_changed_check_fails_verification(hardened, board, isolation, tmp_path):
    output, options, _ = hardened(board, isolation)
    manifest, image = manifest_of(output), load(output)
    check = next(routine.address for routine in manifest.routines if routine.name == "argument_0")
    entry = manifest.privileged["flash_write"].start
    for address in (entry, entry + 2, check, check + 6, check + 12):
        changed = bytes([image.read(address, 1)[0] ^ 0x80])
        assert not casehard.verify(patched(output, tmp_path / "changed.elf", {address: changed}), options).passed


@pytest.mark.toolchain
def test_renaming_an_entry_does_not_drop_its_checks(tmp_path):
    output = tmp_path / "unchecked.elf"
    casehard.harden(original("m3"), output, options_for("m3", privileged=replace(driver("m3"), arguments=())))
    renamed = manifest_of(output).to_bytes().replace(b'"flash_', b'"flash__')
    result = casehard.verify(patched(output, output, {}, renamed), options_for("m3", privileged=driver("m3")))
    assert {finding.rule for finding in result.findings} == {"secure-api"}


@pytest.mark.toolchain
def test_a_window_over_code_or_the_shadow_is_refused(hardened, tmp_path):
    output, options, _ = hardened("m3", "mpu")

    def within(window):
        argument = replace(options.privileged.arguments[0], within=window)
        return replace(options, privileged=replace(options.privileged, arguments=[argument]))

    with pytest.raises(InputError, match="change code"):
        casehard.harden(original("m3"), tmp_path / "out.elf", within(Range(0, 1 << 21)))
    ram = manifest_of(output).memory.ram[0]
    assert any("must stay unwritten" in finding.message for finding in casehard.verify(output, within(ram)).findings)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"entries": ["flash_write"], "arguments": ()}, RefusalError, "flash_read_word, which is no entry"),
        ({"functions": ["flash_wirte"]}, InputError, "flash_write"),
        ({"functions": ["flash_*", "driver_copy", "patch_code"]}, RefusalError, "must have no label"),
        ({"arguments": [PointerArgument(entry="flash_write", pointer=5, size=1)]}, RefusalError, "on the stack"),
    ],
)
def test_rules_that_do_not_fit_the_image(change, error, message, tmp_path):
    with pytest.raises(error, match=message):
        casehard.harden(original("m3"), tmp_path / "out", options_for("m3", privileged=replace(driver("m3"), **change)))


def test_a_policy_names_the_same(tmp_path):
    (tmp_path / "policy.toml").write_text(
        'version = 1\n[trusted]\nprivileged = ["flash_*", "driver_copy"]\nentries = ["flash_*"]\n'
        '[[trusted.arguments]]\nentry = "flash_write"\npointer = 0\nsize-from = 2\nwithin = "0x1F0000:4K"\n'
        '[[trusted.arguments]]\nentry = "flash_read_word"\npointer = 0\nsize = 4\n'
    )
    found, wanted = casehard.load_policy(tmp_path / "policy.toml").options.privileged, driver("m3")
    assert [list(value) for value in vars(found).values()] == list(vars(wanted).values())
