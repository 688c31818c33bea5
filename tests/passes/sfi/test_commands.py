"""What each command does with an object, and what is refused."""

import subprocess

import pytest

from casehard.image.objects import Relocation
from corpus.extensions.build import POLICIES, RUNTIME_FLAGS, compile_extension
from tests.support import as_json, casehard_command
from tests.support.sfi import Mutable, assemble, confine, edit_section

pytestmark = pytest.mark.toolchain


def refusal(source, *options, status=3):
    output = source.with_name("out.o")
    done = casehard_command("harden", source, "-o", output, *(options or ("--policy", "sfi")))
    assert (done.exit_code, output.exists()) == (status, False)
    return done.stderr


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("nop; b reboot", [".text+0x4", "does not list the import reboot", "`reboot = { arguments = [...] }`"]),
        ("nop; nop; stg x0, [x1]; ret", [".text+0x8, in f", "stg", "memory-tag instruction"]),
        ("msr daifset, #3; ret", [".text+0x0", "system instruction"]),
        ("ldr z0, [x0]; ret", ["SVE"]),
        ("adrp x0, :gottprel:errno; ret", ["errno is thread-local"]),
        ("b longjmp", ["longjmp cannot be wrapped"]),
        ("ldp x29, x30, [x0]; ret", ["as longjmp does"]),
        ("adr x0, 1f; ret; 1: .word 5", ["neither a function nor a case"]),
        ('ret; .section .init_array, "aw"; .quad f', [".init_array", "constructors"]),
        ('ret; .section __ex_table, "a"; .long f - .', ["__ex_table", "kernel"]),
    ],
)
def test_refusals_name_the_place_and_the_cause(tmp_path, body, words):
    message = refusal(assemble(tmp_path, body))
    assert [word for word in words if word not in message] == []


def test_an_unknown_relocation_is_refused(tmp_path):
    source = assemble(tmp_path, "nop; ret")
    plain = Mutable(source)
    strange = (Relocation(4, 999, len(plain.file.symbols) - 1),)
    source.write_bytes(plain.changed(lambda file: edit_section(file, ".text", relocations=strange)))
    assert ".text+0x4 (`ret`): the relocation of type 999, to f, is unknown" in refusal(source)


def test_objects_and_images_each_need_their_own_passes(tmp_path, sample):
    source = assemble(tmp_path, "ret")
    assert "--policy sfi" in refusal(source, "--pass", "cfi", status=2)
    assert "takes an AArch64 object" in refusal(sample, status=2)
    assert "already rewritten" in refusal(confine(source))


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("[sfi]\ntag = 15", "sfi.tag: choose from 1 to 14"),
        ("[sfi.imports]\ng = { stack-arguments = 8 }", "or write `arguments = []` if it takes none"),
        ("[sfi.entries]\ng = {}", "sfi.entries.g: the object defines no such function"),
        ("[sfi.entries]\nf = { arguments = [{ index = 0 }] }", "give its size"),
        ('[sfi.entries]\nf = { arguments = [{ index = 0, type = "p" }] }', "there is no [sfi.types.p]"),
        ('[sfi.entries]\nf = { arguments = [{ index = 0, action = "free" }] }', "must be one of grant, keep"),
        ("[sfi.entries]\nf = { argumets = [] }", "arguments"),
    ],
)
def test_a_bad_interface_is_named(tmp_path, lines, complaint):
    (policy := tmp_path / "policy.toml").write_text(f'version = 1\nextends = "sfi"\n{lines}\n')
    assert complaint in refusal(assemble(tmp_path, "ret"), "--policy", policy, status=2)


def test_inspect_lists_every_obstacle(tmp_path):
    report = as_json("inspect", assemble(tmp_path, "cbz x0, 1f; svc #0; b one; 1: b two"))
    assert [function["name"] for function in report["functions"]] == ["f"]
    assert sorted(obstacle["address"] for obstacle in report["obstacles"]) == [4, 8, 12]


def test_the_starter_policy_works_once_its_imports_are_described(tmp_path):
    source, policy = assemble(tmp_path, "b log_it"), tmp_path / "policy.toml"
    policy.write_text(starter := casehard_command("init", source).stdout)
    assert "log_it" in refusal(source, "--policy", policy)
    policy.write_text(starter.replace("# log_it", "log_it"))
    assert "sfi.imports.log_it: describe each pointer" in refusal(source, "--policy", policy, status=2)
    policy.write_text(starter.replace("# log_it = {}", "log_it = { arguments = [] }"))
    assert as_json("verify", confine(source, policy), "--policy", policy)["passed"]


@pytest.mark.parametrize("style", ["text", "sarif", "junit", "html"])
def test_every_report_takes_an_object(tmp_path, style):
    words = compile_extension("net"), "-o", tmp_path / "net.o", "--policy", POLICIES / "net.toml"
    done = casehard_command("harden", *words, "--format", style)
    assert (done.exit_code, "net.o" in done.stdout) == (0, True)


def test_only_entries_cases_and_return_sites_start_gadgets(tmp_path):
    source = compile_extension("net")
    casehard_command("harden", source, "-o", confined := tmp_path / "net.o", "--policy", POLICIES / "net.toml")
    before, after = as_json("gadgets", source)["summary"], as_json("gadgets", confined)
    assert before["reachable"] == before["found"] > 0
    assert 0 < after["summary"]["reachable"] < before["reachable"] / 2
    assert after["summary"]["unconfined_store"] == 0
    assert {gadget["reason"] for gadget in after["gadgets"] if gadget["reachable"]} <= {"entry", "case", "any-return"}


@pytest.mark.parametrize("command", ["locate", "prove", "run"])
def test_commands_for_images_turn_an_object_down(tmp_path, command):
    source = assemble(tmp_path, "ret")
    words = {"locate": [confine(source), "0"], "prove": [source, confine(source)], "run": [source]}[command]
    assert casehard_command(command, *words).exit_code == 2


def test_the_runtime_is_written_whole_and_overwrites_no_change(tmp_path):
    folder = tmp_path / "runtime"
    assert casehard_command("runtime", "sfi", folder).exit_code == 0
    sources = folder.glob("*.c")
    subprocess.run(["aarch64-linux-gnu-gcc", *RUNTIME_FLAGS, "-fsyntax-only", *sources], check=True)
    (changed := folder / "lock.c").write_text("mine")
    assert casehard_command("runtime", "sfi", folder).exit_code == 2
    assert changed.read_text() == "mine"
