"""What other kernels than FreeRTOS rely on."""

import pytest

from casehard import Range, TaskRules
from corpus.boards import run
from tests.support import assert_runs_the_same
from tests.support.rtos import violation_of

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize("board", ["m3", "m33", "m0"])
@pytest.mark.parametrize("scenario", ["returns", "svc", "recreates"])
def test_results_arguments_and_a_stack_used_again(hardened, board, scenario):
    original, output = hardened("handover", board, tasks=TaskRules(most=2))
    assert_runs_the_same(original, output, board, scenario)


def test_a_frame_that_the_core_never_pushed_is_not_resumed(hardened):
    assert violation_of(hardened("handover", "m33", tasks=TaskRules(most=2))[1], "m33", "unpushed") == "stack"


@pytest.mark.parametrize("board", ["m3", "m0"])
def test_a_task_that_has_run_into_the_main_stack_does_not_resume(hardened, board):
    ram, spare = Range(0x2000_0000, 0x2040_0000), Range(0x2020_0000, 0x2040_0000)
    rules = TaskRules(memory=Range(0x2010_0000, 0x2010_1000))
    output = hardened("handover", board, ram=[ram], spare_ram=[spare], tasks=rules)[1]
    assert violation_of(output, board, "above") == "stack"
    assert run(output, board, "svc").status == 0


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_deleted_tasks_on_a_heap_give_up_their_rows(hardened, board):
    done = run(hardened("rtos", board, tasks=TaskRules(most=20))[1], board, "soak@10000")
    assert (done.status, "intact" in done.output) == (0, True)
    assert violation_of(hardened("rtos", board, tasks=TaskRules(most=6))[1], board, "soak@10000") == "tasks"
