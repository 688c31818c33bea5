import pytest

from bench.domains import costs as bench
from casehard.model.domains import MODES
from casehard.model.ranges import Range
from corpus.boards import run
from corpus.domains.policy import MANUAL
from tests.support import assert_runs_the_same, in_matrix
from tests.support.domains import WRITTEN, instructions_of, outcome, stopped

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize(
    ("program", "mode", "board", "compiler", "flags"),
    [
        ("plant", "mpu", "m3", "gcc", "-O0"),
        in_matrix("plant", "traps", "m3", "gcc", "-Os"),
        ("plant", "inline-traps", "m3", "clang", "-Oz"),
        in_matrix("plant", "mpu", "m3", "clang", "-O2"),
        ("threads", "traps", "m3", "gcc", "-O0"),
        in_matrix("threads", "mpu", "m3", "clang", "-O2"),
        ("threads", "inline-traps", "m4f", "gcc", "-O2"),
        ("threads", "mpu", "m33", "gcc", "-O2"),
        ("ordinary", "mpu", "m3", "gcc", "-O2"),
        ("ordinary", "traps", "m4f", "clang", "-Oz"),
        ("alarms", "traps", "m4f", "clang", "-Os"),  # no label fits before its threads' entry
    ],
)
def test_stripped_builds(confined, program, mode, board, compiler, flags):
    original, output, _ = confined(program, mode, board, compiler, flags, stripped=True)
    assert_runs_the_same(original, output, board)
    assert (outcome(original, "stack", board), outcome(output, "stack", board)) == (WRITTEN, stopped("store"))


@pytest.mark.parametrize(
    "options", [{"passes": ["domains", "cfi"]}, {"reclaim": False}, {"spare_ram": [Range(0x2020_0000, 0x2020_0100)]}]
)
def test_other_options(confined, options):
    original, output, _ = confined("plant", "traps", **options)
    assert_runs_the_same(original, output, "m3")
    assert outcome(output, "domain") == stopped("store")


@pytest.mark.parametrize(
    ("board", "mode"),
    [*(("m3", mode) for mode in MODES), ("m4f", "mpu"), in_matrix("m4f", "traps"), ("m33", "inline-traps")],
)
def test_a_storm_of_interrupts(confined, board, mode):
    original, output, _ = confined("storm", mode, board)
    assert_runs_the_same(original, output, board)
    assert (outcome(original, "stack", board), outcome(output, "stack", board)) == (WRITTEN, stopped("store"))


@pytest.mark.parametrize("mode", ["mpu", "traps"])
def test_a_task_is_dispatched_between_any_two_added_instructions(confined, mode):
    output = confined("storm", mode).output
    done = run(output, "m3", "places")
    assert done.status == 0
    unmasked = set()
    for name in ("dispatch", "close", "gate") if mode == "mpu" else ("dispatch", "close"):
        is_masked = False
        for address, text in instructions_of(output, f"__casehard_domain_{name}").items():
            unmasked |= set() if is_masked else {address}
            is_masked = text.startswith("cpsid") or (is_masked and not text.startswith("cpsie"))
            if text.startswith("bx"):
                break
    assert len(unmasked) > 30
    assert unmasked - {int(line, 16) for line in done.output.split()} == set()


def test_the_cost_is_as_the_manual_says(tmp_path):
    before, extra = bench.measure(tmp_path)
    assert 0 < max(extra["mpu"]) <= bench.MOST_IN_MPU_MODE
    assert bench.table(before, extra) in MANUAL.with_name("costs.md").read_text()
