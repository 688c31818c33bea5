"""Partial hardening: what the policy leaves out keeps its bytes, and the report says what that costs."""

import random
from dataclasses import replace

import pytest

import casehard
from bench.ground_truth import true_functions
from casehard import ExemptCode, Range
from casehard.image.files import load
from corpus.boards import run
from corpus.build import build
from corpus.options import options_for
from tests.support import VIOLATION, assert_runs_the_same, manifest_of, patched
from tests.support.programs import cortex_m

pytestmark = pytest.mark.toolchain

BODIES = {
    "main": "push {r4, lr}; bl quiet; bl storing; bl framed; bl calling; pop {r4, pc}",
    "quiet": "adds r0, #1; bx lr",
    "storing": "str r0, [r1]; bx lr",
    "framed": "push {r4, lr}; bl quiet; pop {r4, pc}",
    "calling": "push {r4, lr}; blx r0; b .",
}


def leaving(*names, **more):
    """Returns options that leave these functions unhardened. Those of BODIES are not made to run."""
    return casehard.Options(exempt=ExemptCode(unhardened=names), boot_test=False, **{"isolation": "mpu", **more})


@pytest.mark.parametrize(
    ("name", "cost"),
    [
        ("quiet", "no property"),
        ("storing", "store-confinement, write-xor-execute (unconfined-store)"),
        ("framed", "return-integrity (unprotected-return)"),
        ("calling", "forward-cfi (unchecked-call)"),
    ],
)
def test_the_cost_is_derived_from_the_bytes(name, cost, tmp_path):
    image, output = cortex_m(tmp_path / "in.elf", **BODIES), tmp_path / "out.elf"
    verified = casehard.harden(image, output, leaving(name)).verification
    assert [text.rpartition("that costs ")[2] for text in verified.assumptions if "left out" in text] == [cost]
    assert {verdict.status for verdict in verified.properties} == {"holds" if name == "quiet" else "conditional"}
    for span in manifest_of(output).unhardened[name]:
        assert load(output).read(span.start, span.size) == load(image).read(span.start, span.size)
    assert casehard.verify(output).passed == (name == "quiet")


def test_entries_that_overlap_are_both_charged(tmp_path):
    image = cortex_m(tmp_path / "in.elf", **BODIES)
    start = next(at for at, name in load(image).function_names.items() if name == "storing")
    result = casehard.harden(image, tmp_path / "out.elf", leaving(Range(start, start + 4), "storing"))
    assert sum(text.endswith("(unconfined-store)") for text in result.verification.assumptions) == 2


def test_it_excuses_no_other_function(tmp_path):
    image, output = cortex_m(tmp_path / "in.elf", **BODIES), tmp_path / "out.elf"
    framed = next(Range(at, at + 8) for at, name in load(image).function_names.items() if name == "framed")
    casehard.harden(image, output, leaving(framed))
    start = next(at for at, name in load(output).function_names.items() if name == "storing")
    wider = replace(manifest_of(output), unhardened={str(framed): [framed, Range(start, start + 4)]})
    broken = patched(output, tmp_path / "broken.elf", {start: bytes.fromhex("086000bf")}, wider.to_bytes())
    assert [finding.rule for finding in casehard.verify(broken, leaving(framed)).findings] == ["unconfined-store"]


@pytest.mark.parametrize("board", ["m3", "m0", "rv32"])
def test_any_third_of_the_functions_can_be_left_out(board, tmp_path):
    original, output = build("idioms", board), tmp_path / "out.elf"
    names = load(original.with_name("full.elf")).function_names
    uses_csrs = ("_", "trap", "main", "configure_interrupt")
    usable = sorted(
        (at, size) for at, size in true_functions(original).items() if size and not names[at].startswith(uses_csrs)
    )
    chosen = [Range(at, at + size) for at, size in random.Random(1).sample(usable, len(usable) // 3)]
    casehard.harden(original, output, options_for(board, exempt=ExemptCode(unhardened=chosen)))
    assert_runs_the_same(original, output, board)


def test_a_write_to_mstatus_cannot_be_left_out_under_the_pmp(hardened):
    with pytest.raises(casehard.RefusalError, match="configure_interrupt, which is left out, would upset the PMP"):
        hardened("idioms", "rv32", symbols=True, isolation="pmp", exempt=ExemptCode(unhardened=["configure_interrupt"]))


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_the_rest_stays_protected(hardened, board):
    original, output = hardened("victim", board, symbols=True, exempt=ExemptCode(unhardened=["call_middle"]))
    statuses = [
        run(image, board, attack).status for attack in ("call-middle", "return") for image in (original, output)
    ]
    assert statuses[:3] == [66, 66, 66]
    assert statuses[3] in (0, VIOLATION)


@pytest.mark.parametrize("board", ["m3", "m0"])
def test_a_handler_that_is_left_out_still_has_the_dispatcher(hardened, board):
    exempt = ExemptCode(unhardened=["arm_*_isr"])
    assert_runs_the_same(*hardened("storm", board, symbols=True, exempt=exempt), board)


def test_code_that_cannot_be_lifted_may_call_anything(tmp_path):
    bodies = BODIES | {
        "framed": "push {r4, lr}; mcr p0, 0, r0, c0, c0, 0; bl hidden; pop {r4, pc}",
        "hidden": "movs r0, #1; bx lr",
    }
    image, output = cortex_m(tmp_path / "in.elf", **bodies), tmp_path / "out.elf"
    assert casehard.inspect(image, casehard.Options(boot_test=False)).policy == ("[trusted]", 'unhardened = ["framed"]')
    result = casehard.harden(image, output, leaving("framed"))
    assert all("unknown-code" in verdict.conditions[0] for verdict in result.verification.properties)
    assert (
        next(at for at, name in load(image).function_names.items() if name == "hidden")
        in manifest_of(output).entry_stubs
    )


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("ldr r0, =0xe000ed94; str r1, [r0]; bx lr", "sets up the MPU"),
        ("msr psp, r0; bx lr", "cannot be left out"),
        ("msr psp, r0; ldr r1, =quiet; blx r1; b .", "cannot be left out"),
        ("ldr r0, =0xe000ed08; str r1, [r0]; bx lr", "cannot be left out"),
        ("msr msp, r0; bx r1", "under the MPU settings"),
    ],
)
def test_what_would_break_the_hardened_code_is_still_refused(body, reason, tmp_path):
    image = cortex_m(tmp_path / "in.elf", **BODIES | {"calling": body})
    with pytest.raises(casehard.RefusalError, match=reason):
        casehard.harden(image, tmp_path / "out.elf", replace(leaving("calling"), isolation="mpu"))


def test_a_bootloader_may_start_its_image_without_the_mpu(tmp_path):
    image = cortex_m(tmp_path / "in.elf", **BODIES | {"calling": "msr msp, r0; bx r1"})
    options = replace(leaving("calling"), isolation="checks")
    assert casehard.harden(image, tmp_path / "out.elf", options).verification.passed
