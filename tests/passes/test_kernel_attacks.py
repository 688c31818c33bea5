"""Each hostile scenario of the corpus succeeds on the original kernel, and is stopped after hardening."""

from functools import cache

import pytest

from corpus.boards import run
from tests.support import assert_runs_the_same
from tests.support.rtos import STATIC, WITH_JUMPS, violation_of

pytestmark = pytest.mark.toolchain

SUCCEEDED = 66
FOREIGN = ("foreign-write", "overflow", "recurse")

# With the cause of the violation.
EVERYWHERE = {
    "call-middle": "call",
    "saved-context": "context",
    "initial-context": "context",
    "forged-task": "context",
    "forged-twin": "context",
    "interrupted-state": "context",
    "patch-handler": "store",
    "inject": "call",
    "overflow": "stack",
    "recurse": "stack",
    "longjmp-across": "longjmp",
}
ON_CORTEX_M = {
    "interrupted-pc": "context",
    "nested-state": "context",
    "nested-task-state": "context",
    "move-vectors": "store",
    "patch-vector": "store",
}
CAUSES = EVERYWHERE | ON_CORTEX_M
_SOME = ["saved-context", "forged-twin", "interrupted-state"]
LISTED = {
    "m3": CAUSES,
    "rv32": EVERYWHERE,
    "m0": [*_SOME, "nested-task-state", "overflow", "patch-vector", "longjmp-across"],
    "m4f": [*_SOME, "nested-state"],
    "m33": [*_SOME, "nested-state", "move-vectors"],
    "rv64": [*_SOME, "overflow"],
}


def each(scenarios_by_board):
    pairs = [(board, scenario) for board, scenarios in scenarios_by_board.items() for scenario in scenarios]
    return pytest.mark.parametrize(("board", "scenario"), pairs)


@cache
def assert_succeeds(image, board, scenario):
    done = run(image, board, scenario)
    sign = "FOREIGN WRITE" if scenario in FOREIGN else "HIJACKED"
    assert (done.status, done.output) == (SUCCEEDED, f"STARTED\n{sign}\n")


def stopped(images, board, scenario):
    assert_succeeds(images[0], board, scenario)
    return violation_of(images[1], board, scenario)


@each(LISTED)
def test_with_a_list_of_tasks(kernel, board, scenario):
    assert stopped(kernel(WITH_JUMPS, board, "listed"), board, scenario) == CAUSES[scenario]


@each({"m3": [*_SOME, "nested-state", "overflow", "patch-vector"], "rv32": [*_SOME, "overflow", "patch-handler"]})
def test_with_isolated_tasks(kernel, board, scenario):
    assert stopped(kernel(WITH_JUMPS, board, "isolated"), board, scenario) == CAUSES[scenario]


@each(
    {
        "m3": ["interrupted-state", "nested-task-state", "longjmp-across"],
        "rv32": ["interrupted-state", "longjmp-across"],
    }
)
def test_without_rules(kernel, board, scenario):
    assert stopped(kernel(WITH_JUMPS, board), board, scenario) == CAUSES[scenario]


@each(
    dict.fromkeys(("m3", "rv32"), ("saved-context", "saved-pc", "forged-context"))
    | dict.fromkeys(("m4f", "m33", "m0", "rv64"), ("saved-pc",))
)
def test_a_changed_context_on_a_stack_from_the_heap(kernel, board, scenario):
    """Such a context is taken for a new task's, whose entry or return address must have a label."""
    assert stopped(kernel("rtos", board), board, scenario) in ("context", "call")


@each(dict.fromkeys(("m3", "rv32"), ("saved-context", "saved-pc")))
def test_a_changed_context_in_a_control_block(kernel, board, scenario):
    assert stopped(kernel("microkernel", board), board, scenario) in ("context", "call")
    assert stopped(kernel("microkernel", board, "listed"), board, scenario) == "context"


@pytest.mark.parametrize("board", ["m3", "m0", "rv32"])
def test_a_search_of_all_ram_for_a_return_address_stops_at_its_shadow(kernel, board):
    assert stopped(kernel("rtos", board), board, "task-return") == "store"


@pytest.mark.parametrize("board", ["m3", "m0", "rv32"])
def test_a_changed_return_address_is_not_used(kernel, board):
    original, output = kernel(WITH_JUMPS, board, "listed")
    assert_succeeds(original, board, "task-return")
    done = run(output, board, "task-return")
    assert (done.status, done.output) == (0, "STARTED\nSAFE\n")


@each(dict.fromkeys(("m3", "rv32"), ("initial-context", "forged-task")))
def test_without_rules_a_task_can_be_forged_as_the_condition_says(kernel, board, scenario):
    assert_succeeds(kernel(WITH_JUMPS, board)[1], board, scenario)


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_a_count_of_tasks_does_not_fix_where_one_starts_as_the_condition_says(kernel, board):
    assert_succeeds(kernel(STATIC, board, "at-boot")[1], board, "initial-context")


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_after_boot_a_changed_context_cannot_pass_for_a_new_task(kernel, board):
    assert stopped(kernel(STATIC, board, "at-boot"), board, "saved-context") in ("context", "call")


@pytest.mark.parametrize("board", ["m3", "m0", "rv32"])
def test_only_isolation_keeps_a_task_out_of_a_stack_and_the_kernel_still_copies(kernel, board):
    assert_succeeds(kernel(WITH_JUMPS, board, "listed")[1], board, "foreign-write")
    isolated = kernel(WITH_JUMPS, board, "isolated")
    assert stopped(isolated, board, "foreign-write") == "store"
    assert_runs_the_same(*isolated, board, "copies")


@pytest.mark.parametrize("board", ["m3", "m0", "rv32"])
@pytest.mark.parametrize("rules", ["open", "listed", "isolated"])
def test_endless_recursion_ends_in_a_violation(kernel, board, rules):
    assert violation_of(kernel(WITH_JUMPS, board, rules)[1], board, "recurse-forever") == "stack"
