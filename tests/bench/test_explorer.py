"""The explorer finds the flaws of release 0.1, finds none in today's routines, and notices a deleted check."""

from dataclasses import replace

import pytest

from bench.explorer import deletions
from bench.explorer.image import Line, Version
from bench.explorer.scenarios import SCENARIOS
from bench.explorer.state import HARMLESS
from casehard.model.findings import Property

FIRST_RELEASE = Version(is_first_release=True)


def test_finds_that_a_cleared_cpacr_let_a_handler_step_over_the_dispatcher():
    scenario = SCENARIOS["dispatcher, m4f, depth 2"]
    interrupt_first = replace(scenario, attacker=replace(scenario.attacker, levels=("interrupts", "all")))
    findings = interrupt_first.explore(FIRST_RELEASE, stops_at=lambda finding: "CPACR" in finding.story[1]).findings
    assert str(findings[-1]) == "context-integrity: it steps over an instruction of a routine"
    assert "cleared CPACR, at leave+0x2 (ldr r1, [r0, #4])" in findings[-1].story[1]


def test_finds_that_the_first_release_overlooked_a_secure_frame():
    findings = SCENARIOS["dispatcher, m33, depth 1"].explore(FIRST_RELEASE).findings
    (finding,) = (finding for finding in findings if "NVIC_ITNS" in finding.story[0])
    assert finding.broken == Property.CONTEXT_INTEGRITY
    assert "pc" in finding.how


def test_finds_that_the_first_release_lost_the_end_of_a_record_with_tasks():
    (finding,) = (
        SCENARIOS["task switch, m3, harmless, depth 2"].explore(FIRST_RELEASE, stops_at=lambda _: True).findings
    )
    assert finding.broken == HARMLESS
    assert "an interrupt" in finding.story[1]


@pytest.mark.parametrize(
    "name",
    [
        "dispatcher, m23, depth 1",
        "dispatcher, m33f under checks, depth 1",
        "dispatcher, m3, harmless, depth 2",
        "dispatcher, rv32 under pmp, depth 1",
        "label check and lookup, m3, harmless",
        "task switch, m3, harmless, depth 2",
    ],
)
def test_finds_nothing_in_todays_routines(name):
    result = SCENARIOS[name].explore()
    assert not result.findings
    assert result.states > 1000


def test_finds_nothing_in_a_seeded_share_of_nested_exceptions():
    result = SCENARIOS["dispatcher, m33, depth 2"].explore(share=0.02, seed=1)
    assert not result.findings
    assert result.states > 2 * SCENARIOS["dispatcher, m33, depth 1"].explore().states


def test_the_assumption_on_stkalign_is_needed():
    scenario = SCENARIOS["dispatcher, m3, depth 1"]
    broken = replace(scenario, board=replace(scenario.board, keeps_stkalign=False))
    (finding,) = broken.explore(stops_at=lambda _: True).findings
    assert finding.how == "it returns with another sp"


@pytest.mark.parametrize(
    ("scenario", "line", "broken"),
    [
        ("dispatcher, m3, depth 1", Line("thumb/leave", "half", "bne refuse", 3), Property.CONTEXT_INTEGRITY),
        ("dispatcher, m3, depth 1", Line("thumb/enter", "", "blo too_deep", 1), Property.RETURN_INTEGRITY),
        ("dispatcher, m3, harmless, depth 1", Line("thumb/leave", "not_a_call", "blo step", 1), HARMLESS),
        ("label check and lookup, m3, depth 1", Line("thumb/check", "", "bne unlabelled", 1), Property.FORWARD_CFI),
        ("argument check, m3, harmless", Line("thumb/argument", "", "bhs refuse", 1), Property.STORE_CONFINEMENT),
    ],
)
def test_catches_a_deleted_branch(scenario, line, broken):
    assert deletions.first_finding(line, [SCENARIOS[scenario]])[1].broken == broken


def test_each_redundant_branch_is_a_line_of_a_listing():
    scenarios = [SCENARIOS[f"dispatcher, {board}, depth 1"] for board in ("m0", "m3", "rv32 under checks")]
    assert set(deletions.REDUNDANT) <= set(map(str, deletions.lines_of(scenarios)))
