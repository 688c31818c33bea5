import re
import sys
import tomllib
from pathlib import Path

import pytest

import casehard
from casehard import InputError, Options, RefusalError
from casehard.passes.plugins import assemblers
from corpus.boards import BOARDS, run
from corpus.build import build
from corpus.options import options_for
from tests.support import assert_runs_the_same, casehard_command
from tests.support.programs import functions, link

MANUAL = (Path(__file__).parents[3] / "docs/plugins.md").read_text()
# Each calls `handle_loop`, which loops back to its entry, three times, and exits with the count.
THUMB = ".word 0x20008000, reset, fault, fault\n.space 48\n" + functions(
    reset="movs r4, #3; 1: movs r0, #5; bl handle_loop; subs r4, #1; bne 1b; ldr r1, =calls; ldr r1, [r1];"
    "ldr r0, =0x20026; push {r0, r1}; mov r1, sp; movs r0, #0x20; bkpt 0xab; b .; .ltorg",
    handle_loop="2: subs r0, #1; bne 2b; bx lr",
    fault="b .",
)
RISC_V = functions(
    reset="li sp, 0x80208000; li s0, 3; 1: li a0, 5; jal handle_loop; addi s0, s0, -1; bnez s0, 1b; lw a1, calls;"
    "li a0, 0x20026; addi sp, sp, -16; sw a0, 0(sp); sw a1, 4(sp); mv a1, sp; li a0, 0x20;"
    ".option push; .option norvc; slli zero, zero, 31; ebreak; srai zero, zero, 7; .option pop; j .",
    handle_loop="2: addi a0, a0, -1; bnez a0, 2b; ret",
)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package as pip would, with the manual's entry point."""
    points = tomllib.loads(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])["project"]["entry-points"]
    [(group, entries)] = points.items()
    record = tmp_path / "call_counter-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: call-counter\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))

    def write(source):
        (tmp_path / "call_counter.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    yield write
    sys.modules.pop("call_counter", None)


def at_each_entry(text):
    return f"def count_calls(f):\n for function in f.functions: f.insert_at_entry(function, {text!r})"


def harden(tmp_path, board, **options):
    part = BOARDS[board]
    arch, source = ("rv32", RISC_V) if part.is_riscv else ("armv7m", THUMB)
    places = f"-Ttext={part.flash:#x}", f"-Tbss={part.ram:#x}", f"-e{part.flash if part.is_riscv else 0x41:#x}"
    image = link(arch, f"{source}.bss\ncalls: .space 64", tmp_path / "in.elf", *places)
    chosen = options_for(board, plugins=["call-counter"], stack=4096, **options)
    return casehard.harden(image, tmp_path / "out.elf", chosen)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("board", "options"),
    [
        ("m3", {}),
        ("m3", {"isolation": "checks"}),
        ("m0", {"arch": "armv6m"}),
        ("rv32", {}),
        ("rv32", {"isolation": "checks"}),
    ],
    ids=str,
)
def test_the_manuals_counter_counts_calls(install, tmp_path, board, options):
    install(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    result = harden(tmp_path, board, **options)
    assert result.verification.passed
    assert "places where the plug-in call-counter added code: 1" in result.notes
    assert [run(tmp_path / name, board, seconds=10).status for name in ("in.elf", "out.elf")] == [0, 3]


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("board", "text"),
    [("m3", "movs {0},#2; again: subs {0}, #1; bne again @ sets the flags"), ("rv32", "li {0},0; beqz {0}, on; on:")],
)
def test_registers_and_flags_survive_text_all_over_a_program(install, tmp_path, board, text):
    places = "sorted({at for function in f.functions for at in function.instructions})[::7]"
    install(f"{at_each_entry(text)}\n for at in {places}: f.insert_before(at, {text!r})")
    original, output = build("drivers" if board == "m3" else "pointers", board), tmp_path / "out.elf"
    casehard.harden(original, output, options_for(board, plugins=["call-counter"]))
    assert_runs_the_same(original, output, board)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("board", "options", "text"),
    [
        ("m3", {}, "ldr {0}, [r1]; str r0, [{0}]"),
        ("m3", {}, "ldr {0}, =0xe000ed94; movs {1}, #0; str {1}, [{0}]"),
        ("rv32", {"isolation": "checks"}, "lw {0}, 0(a1); sw a0, 0({0})"),
        ("rv32", {}, "csrw pmpcfg0, zero"),
    ],
)
def test_the_verifier_refuses_what_breaks_a_property(install, tmp_path, board, options, text):
    install(at_each_entry(text))
    with pytest.raises(RefusalError, match="the output fails verification"):
        harden(tmp_path, board, **options)
    assert not (tmp_path / "out.elf").exists()


@pytest.mark.toolchain
@pytest.mark.parametrize(("board", "text"), [("m3", "mrs {0}, ipsr; strt r0, [r1]"), ("rv32", "sw a0, 0(a1)")])
def test_a_store_that_the_hardware_confines_passes(install, tmp_path, board, text):
    install(at_each_entry(text))
    assert harden(tmp_path, board).verification.passed


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("board", "text", "message"),
    [
        ("m3", "strt r0, [r1, #-4]", "no negative offset"),
        ("m3", "movs r4, #1", "changes r4"),
        ("m3", "push {r0}", "changes sp"),
        ("m3", "bl 0x100", "own labels"),
        ("m3", "bne.w 0x15f0", "own labels"),
        ("m3", "it eq", "IT block"),
        ("m3", ".word 0", "directives"),
        ("m3", "frobnicate {0}", "Keystone says"),
        ("m3", "ldr {0}, =calls", "a number"),
        ("m3", "movs {4}, #0", "too few registers"),
        ("m3", "a: nop; a: nop", "defined twice"),
        ("m0", "udiv {0}, r0, r1", "ARMv6-M has no"),
        ("rv32", "li a0, 1", "changes a0"),
        ("rv32", "j elsewhere", "own labels"),
        ("rv32", "addi {0}, {0}, 5000", "does not fit"),
    ],
)
def test_text_that_cannot_be_used_is_named(install, tmp_path, board, text, message):
    install(at_each_entry(text))
    with pytest.raises(InputError, match=f"the plug-in call-counter: .*{message}"):
        harden(tmp_path, board, **({"arch": "armv6m"} if board == "m0" else {}))


def test_a_plugin_is_imported_only_when_named(install, sample, tmp_path):
    install("raise RuntimeError('imported')")
    policy, command = tmp_path / "policy.toml", ("harden", sample, "-o", tmp_path / "out.elf")
    policy.write_text('version = 1\n[harden]\nplugins = ["call-counter"]\n')
    assert casehard_command(*command).exit_code == 0
    for words, message in [
        (("--policy", policy), "the plug-in call-counter failed: RuntimeError: imported"),
        (("--plugin", "call-countr"), "unknown plug-in 'call-countr'.*call-counter"),
    ]:
        done = casehard_command(*command, *words)
        assert done.exit_code == 2
        assert re.search(message, done.stderr)


def test_without_keystone_the_message_names_the_extra(install, sample, tmp_path, monkeypatch):
    install(at_each_entry("movs {0}, #77"))
    monkeypatch.setitem(sys.modules, "keystone", None)
    assemblers._keystone.cache_clear()
    with pytest.raises(InputError, match=r"pip install '\.\[plugins\]'"):
        casehard.harden(sample, tmp_path / "out.elf", Options(plugins=["call-counter"]))
