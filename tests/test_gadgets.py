import pytest
from casehard.gadgets.thumb import scan

import casehard
from casehard.isa.thumb.text import disassemble
from tests.isa.binutils import assemble
from tests.support import manifest_of


def starts(lines, folder, depth=6):
    return {run.address: run for run in scan(assemble(lines, folder), 0, depth, frozenset())}


@pytest.mark.parametrize(
    "ending",
    ["ldr.w pc, [sp], #4", "add pc, r0", "mov pc, r1", "tbb [r0, r1]", "bx ip", "blx r10", "bxns lr", "svc 0",
     "pop.w {r4, r8, pc}", "ldmdb r0, {r1, pc}"],
)  # fmt: skip
def test_each_ending_ends_a_gadget(ending, tmp_path):
    assert {0, 2} <= starts(["movs r0, #1", ending], tmp_path).keys()


@pytest.mark.parametrize("other", ["pop.w {r4, r8}", "ldm.w r0, {r1, r2}", "b .", "bl ."])
def test_other_instructions_do_not(other, tmp_path):
    assert 0 not in starts([other], tmp_path)


@pytest.mark.parametrize(
    ("barrier", "passes"), [("udf 0", False), ("b .", False), ("beq .", True), ("cbz r0, .+8", True)]
)
def test_a_gadget_passes_no_trap_and_no_unconditional_transfer(barrier, passes, tmp_path):
    assert (0 in starts([barrier, "bx lr"], tmp_path)) == passes


def test_a_conditional_return_keeps_its_condition(tmp_path):
    gadget = starts(["it eq", "popeq {r4, pc}"], tmp_path)[0]
    assert disassemble(gadget.code, 0) == ["it eq", "popeq {r4, pc}"]


def test_depth_limits_the_length(tmp_path):
    assert starts([*["nop"] * 8, "bx lr"], tmp_path, depth=3).keys() == {12, 14, 16}


def test_a_gadget_may_start_inside_an_instruction(tmp_path):
    assert starts(["ldr r4, [r0, #0x770]"], tmp_path).keys() == {2}


def test_what_a_gadget_can_do(tmp_path):
    found = starts(["bl .", "str r0, [r1]", "pop {pc}", "movs r0, #0", "bx lr"], tmp_path)
    assert (found[4].follows_call, found[4].stores, found[4].chooses_target) == (True, True, True)
    assert (found[8].follows_call, found[8].stores, found[8].chooses_target) == (False, False, False)


def test_hardening_leaves_only_legal_targets_reachable(hardened):
    original, output = hardened("idioms", "m3")
    before, after = casehard.gadgets(original), casehard.gadgets(output)
    assert before.summary.reachable == before.summary.found > 1000
    assert before.summary.unconfined_store > 100
    assert 0 < after.summary.reachable < 0.02 * before.summary.found
    assert after.summary.return_site > after.summary.unconfined_store == 0
    functions = manifest_of(output).functions
    assert all(any(gadget.address in span for span in functions) for gadget in after.gadgets if gadget.reachable)
