"""The corpus kernels' tasks, and the rules under which the tests harden them."""

import casehard
from casehard import Task, TaskRules
from casehard.image.files import load
from corpus.boards import run
from corpus.build import build
from tests.support import VIOLATION

BOARDS = ["m3", "m4f", "m33", "m0", "rv32", "rv64"]
STATIC, WITH_JUMPS = "rtos_static", "rtos_static-jumps"
_STATIC_STACKS = {
    "director_task": "director_stack",
    "worker_task": "worker_stack",
    "neighbour_task": "neighbour_stack",
    "prvIdleTask": "idle_stack",
}
_MICROKERNEL_STACKS = [
    ("director_thread", "director_stack"),
    ("server_thread", "server_stack"),
    ("spinner_thread", "helper_stack"),
    ("steady_thread", "helper_stack"),
    ("brief_thread", "visitor_stack"),
]


def unstripped_build(program, board):
    """Returns the build with symbols."""
    return build(program, board).with_name("full.elf")


def address_of(image, name):
    return next(symbol.value & ~1 for symbol in image.symbols if symbol.name == name)


def tasks_of(program, board):
    """Returns a kernel's tasks by their addresses, as a stripped image needs them."""
    unstripped = load(unstripped_build(program, board))
    pairs = _MICROKERNEL_STACKS if program == "microkernel" else _STATIC_STACKS.items()
    return [
        Task(address_of(unstripped, entry), unstripped.variable(stack), entry == "worker_task")
        for entry, stack in pairs
    ]


def rules_for(kind, program, board):
    if kind == "at-boot":
        return TaskRules(at_boot=len(_STATIC_STACKS))
    return TaskRules(listed=tasks_of(program, board), isolated={"listed": False, "isolated": True}[kind])


def violation_of(image, board, scenario):
    """Returns the cause for which the run is stopped."""
    done = run(image, board, scenario)
    start, _, cause = done.output.partition("casehard: violation: ")
    assert (done.status, start) == (VIOLATION, "STARTED\n"), done.output
    return cause.strip()


def statuses_of(verification):
    return {str(verdict.name): str(verdict.status) for verdict in verification.properties}


def policy_file(folder, text):
    path = folder / "policy.toml"
    path.write_text(f"version = 1\n{text}\n")
    return path


def refusal_of(image, folder, options=None, policy=None):
    output = folder / "refused.elf"
    try:
        casehard.harden(image, output, options, policy=policy)
    except casehard.RefusalError as refusal:
        assert not output.exists()
        return refusal
    raise AssertionError("the image was hardened")
