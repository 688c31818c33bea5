"""Firmware that copies its vector table to RAM, and installs handlers there."""

import pytest

import casehard
from corpus.boards import run
from tests.support import VIOLATION, assert_runs_the_same
from tests.support.programs import cortex_m

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize(
    ("board", "compiler", "flags"),
    [("m3", "gcc", "-O2"), ("m0", "gcc", "-O0"), ("m33", "clang", "-Os"), ("stm32", "gcc", "-Os")],
)
def test_installed_handlers_run_behind_the_dispatcher_and_the_label_check(hardened, board, compiler, flags):
    original, output = hardened("ram_vectors", board, compiler, flags)
    assert {verdict.status for verdict in casehard.verify(output).properties} == {"holds"}
    assert_runs_the_same(original, output, board)
    assert "1323411 1" in run(output, board).output
    for attack, cause in (("entry", "call"), ("frame", "context")):
        stopped = run(output, board, attack)
        assert (run(original, board, attack).status, stopped.status) == (66, VIOLATION)
        assert stopped.output.endswith(f"violation: {cause}\n")


@pytest.mark.parametrize("more", [{"passes": ["cfi"]}, {"passes": ["shadow-stack"]}])
def test_they_also_run_with_other_options(hardened, more):
    assert_runs_the_same(*hardened("ram_vectors", **more), "m3")


SET_VTOR = "ldr r0, =0xe000ed08; ldr r1, ={:#x}; str r1, [r0]; ldr r0, =handler; bx lr"


@pytest.mark.parametrize(
    ("table", "handler", "reason"),
    [
        (0x0801_0000, "bx lr", "to another image"),
        (0x2000_0000, "tst lr, #4; mrs r0, msp; ldr r0, [r0, #24]; bx lr", "works on its exception's frame"),
        (0x2000_0000, "ldr r0, =0xe000e000; str r1, [r0, #0x100]; bx lr", "only its table in RAM"),
    ],
)
def test_what_the_dispatcher_cannot_follow_is_refused(table, handler, reason, tmp_path):
    image = cortex_m(tmp_path / "in.elf", main=SET_VTOR.format(table), handler=handler)
    with pytest.raises(casehard.RefusalError, match=reason):
        casehard.harden(image, tmp_path / "out.elf")
