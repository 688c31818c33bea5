"""Each fault succeeds on the original, and ends in a violation afterwards."""

import pytest

import casehard
from casehard.image.files import load
from casehard.model.domains import MODES
from casehard.model.ranges import Range
from tests.support import assert_runs_the_same, patched
from tests.support.domains import UNSCANNED, WRITTEN, first, outcome, stopped

pytestmark = pytest.mark.toolchain

FAULTS = {"domain": "store", "stack": "store", "kernel": "store", "mpu": "store", "push-stack": "stack"}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("program", ["plant", "threads"])
def test_a_task_writes_nothing_but_its_own(confined, program, mode):
    original, output, _ = confined(program, mode, stripped=program == "threads")
    assert_runs_the_same(original, output, "m3")
    assert {name: outcome(original, name) for name in FAULTS} == dict.fromkeys(FAULTS, WRITTEN)
    assert {name: outcome(output, name) for name in FAULTS} == {name: stopped(why) for name, why in FAULTS.items()}


@pytest.mark.parametrize("mode", ["mpu", "traps"])
def test_no_push_reaches_the_mpu(confined, mode):
    original, output, _ = confined("plant", mode)
    assert (outcome(original, "push-mpu"), outcome(output, "push-mpu")) == (WRITTEN, stopped("stack"))


def test_a_domain_is_shared_only_by_the_tasks_that_list_it(confined):
    assert outcome(confined("plant").output, "none") == (0, "done")
    alone = confined("plant", edits=(('["readings", "settings"]', '["readings"]'),), boot_test=False)
    assert outcome(alone.output, "none") == stopped("store")


@pytest.mark.parametrize(("board", "mode"), [("m3", "mpu"), ("m33", "traps")])
def test_an_odd_domain_is_exact(confined, board, mode):
    """Its middle has regions, and both of its ends have none."""
    start = load(confined("plant", board=board).original).variable("os_state").start // 0x1000 * 0x1000 + 0x2003
    odd = Range(start, start + 0x13A)
    output = confined("plant", mode, board, edits=(('"calibration"]', f'"calibration", "{odd}"]'),)).output
    inside = [(1, odd.start), (4, odd.start), (2, odd.end - 2), (4, odd.start + 27), (4, odd.start + 0x81)]
    outside = [(1, odd.start - 1), (2, odd.start - 1), (1, odd.end), (4, odd.end - 3)]
    found = [outcome(output, f"{size}@{address:x}", board) for size, address in inside + outside]
    assert found == [WRITTEN] * len(inside) + [stopped("store")] * len(outside)


def test_no_alias_or_mirror_opens_a_domain(confined):
    original, output, _ = confined("plant")
    address = load(original).variable("log_line").start
    for scenario in (f"4@{0x2200_0000 + 32 * (address - 0x2000_0000):x}", "4@400100"):
        assert (outcome(original, scenario)[0], outcome(output, scenario)) == (0, stopped("store"))


@pytest.mark.parametrize("mode", MODES)
def test_a_thread_that_was_deleted_in_a_service_starts_again_confined(confined, mode):
    original, output, _ = confined("threads", mode, stripped=True)
    assert (outcome(original, "restarted"), outcome(output, "restarted")) == (WRITTEN, stopped("store"))


def test_a_thread_on_a_stack_that_is_not_listed_does_not_start(confined):
    output = confined(
        "threads", edits=(('stack = "visitor_stack"', 'stack = "0x20040000:1K"'),), boot_test=False
    ).output
    assert outcome(output, "none") == stopped("context")


def test_a_service_that_writes_through_a_pointer_is_the_condition_that_is_reported(confined):
    _, output, policy = confined("threads", stripped=True)
    assert outcome(output, "deputy") == WRITTEN
    verdict = casehard.verify(output, policy=policy).properties[-1]
    assert (verdict.name, verdict.status) == ("domain-isolation", "conditional")
    assert "whatever pointers a task passes" in verdict.conditions[0]


@pytest.mark.parametrize("mode", MODES)
def test_a_task_enters_the_kernel_only_at_its_services(confined, mode):
    output = confined("unfit", mode, edits=UNSCANNED).output
    assert outcome(output, "none") == (0, "done")
    assert {outcome(output, name) for name in ("svc-unknown", "svc-reserved", "pointer")} == {stopped("call")}
    # Only with `traps` does a number alone lead to its service.
    assert outcome(output, "svc") == ((0, "other") if mode == "traps" else stopped("call"))


def test_a_violation_can_call_the_firmware(confined):
    _, output, policy = confined("unfit", "traps", edits=(*UNSCANNED, ('"semihost"', '"on_violation"')))
    assert outcome(output, "pointer") == (71, "HOOK")
    assert any("which a violation calls" in text for text in casehard.verify(output, policy=policy).assumptions)


def test_the_exact_check_does_not_step_through_an_it_block(confined, tmp_path):
    """The verifier takes the instructions behind the store to run under their own conditions."""
    output = confined("ordinary").output
    start = first(output, "predicated", "lsls") + 2
    block = bytes.fromhex("14bf 01f8000e 0730 00bf")  # ite ne; strbtne r0, [r1]; addeq r0, #7; nop
    assert outcome(patched(output, tmp_path / "changed.elf", {start: block}), "none") == stopped("store")
