"""A hardened kernel must print what the original prints, under QEMU."""

import pytest

import casehard
from casehard import TaskRules
from corpus.boards import run
from corpus.options import options_for
from tests.support import assert_runs_the_same, in_matrix
from tests.support.rtos import BOARDS, STATIC, WITH_JUMPS, violation_of

pytestmark = pytest.mark.toolchain

SWITCHES = 1500


def assert_survives_the_soak(output, board):
    done = run(output, board, f"soak@{SWITCHES}")
    assert done.status == 0
    assert f"at least {SWITCHES} switches, interrupted, intact" in done.output


@pytest.mark.parametrize("board", BOARDS)
def test_freertos_with_stacks_from_its_heap(kernel, board):
    original, output = kernel("rtos", board)
    more = ["switch", "queue"] if board == "m3" else []
    for work in ("none", "interrupts@50", *more):
        assert_runs_the_same(original, output, board, work)
    assert_survives_the_soak(output, board)


@pytest.mark.parametrize("board", [in_matrix(board) if board in ("m33", "rv64") else board for board in BOARDS])
def test_a_kernel_that_switches_in_another_way(kernel, board):
    original, output = kernel("microkernel", board)
    assert_runs_the_same(original, output, board)
    assert_survives_the_soak(output, board)


@pytest.mark.parametrize(("board", "passes"), [("m3", ()), ("m0", ()), ("rv32", ()), ("rv32", ("cfi",))])
def test_tasks_start_without_the_dispatcher(hardened, board, passes):
    """clang packs functions so closely that some entries have no room for a label."""
    assert_runs_the_same(*hardened("rtos_static", board, "clang", passes=passes), board)


def test_a_computed_jump_with_no_free_register(hardened):
    """In CoreMark's state machine."""
    assert_runs_the_same(*hardened("rtos_coremark", "rv32", "clang", "-Os"), "rv32")


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_two_listed_tasks_may_take_turns_on_one_stack(kernel, board):
    original, output = kernel("microkernel", board, "listed")
    assert_runs_the_same(original, output, board)
    assert_survives_the_soak(output, board)


@pytest.mark.parametrize(
    ("board", "rules"), [*((board, "listed") for board in BOARDS), *((b, "isolated") for b in ("m3", "m0", "rv32"))]
)
def test_freertos_with_listed_tasks(kernel, board, rules):
    original, output = kernel(WITH_JUMPS, board, rules)
    for work in ("copies", "recreate", "longjmp"):
        assert_runs_the_same(original, output, board, work)


@pytest.mark.parametrize("board", ["m3", "m0", "rv32"])
def test_a_stack_that_is_not_listed_may_be_used_again(kernel, board):
    original, output = kernel(WITH_JUMPS, board)
    for work in ("recreate", "longjmp"):
        assert_runs_the_same(original, output, board, work)


def test_freertos_with_floating_point_under_checks(hardened):
    original, output = hardened("rtos", "m4f", isolation="checks")
    assert_runs_the_same(original, output, "m4f")
    assert_survives_the_soak(output, "m4f")


@pytest.mark.parametrize("how", [("m0", "gcc", "-O0"), ("rv32", "clang", "-Oz")], ids=" ".join)
def test_freertos_from_other_compilers(hardened, how):
    assert_runs_the_same(*hardened("rtos", *how), how[0])


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_no_task_starts_after_boot(kernel, board):
    original, output = kernel(STATIC, board, "at-boot")
    assert_runs_the_same(original, output, board, "copies")
    assert violation_of(output, board, "recreate") == "context"


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_more_tasks_than_the_table_holds_are_a_violation(hardened, board):
    output = hardened("microkernel", board, tasks=TaskRules(most=2))[1]
    assert violation_of(output, board, "none") == "tasks"


def test_a_switch_takes_at_most_half_as_many_instructions_again(kernel):
    before, after = (run(image, "m3", "switch").instructions for image in kernel("rtos", "m3"))
    assert before < after <= 1.5 * before


def test_the_same_kernel_and_rules_give_the_same_bytes(kernel, tmp_path):
    original, output = kernel("microkernel", "m3")
    casehard.harden(original, tmp_path / "again.elf", options_for("m3"))
    assert (tmp_path / "again.elf").read_bytes() == output.read_bytes()
