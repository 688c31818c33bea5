"""`inspect` and `init` find the tasks, and `verify` and `check` hold an image to a policy's rules for them."""

import tomllib
from dataclasses import replace

import pytest

import casehard
from casehard import Options, Range, Task, TaskRules
from casehard.image.files import load
from corpus.build import build
from corpus.options import options_for
from tests.support import as_json, assert_runs_the_same, casehard_command, in_matrix
from tests.support.rtos import STATIC, WITH_JUMPS, address_of, policy_file, statuses_of, tasks_of, unstripped_build

CREATED = {
    "rtos": {
        "direct", "spinner", "producer", "echo", "drain", "waiter", "steady", "urgent", "brief",
        "prvIdleTask", "prvTimerTask",
    },
    STATIC: {"director_task", "worker_task", "neighbour_task", "prvIdleTask"},
    "microkernel": {"director_thread", "server_thread", "spinner_thread", "steady_thread", "brief_thread"},
}  # fmt: skip


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("program", "board"),
    [("rtos", "m3"), ("rtos", "rv32"), (STATIC, "m0")],
)
def test_inspect_finds_the_tasks_of_a_stripped_image(program, board):
    unstripped, found = (
        load(unstripped_build(program, board)),
        casehard.inspect(build(program, board), options_for(board)),
    )
    assert {task.entry for task in found.tasks} == {address_of(unstripped, name) for name in CREATED[program]}
    assert not found.obstacles


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_with_symbols_inspect_names_the_tasks_and_their_stacks(board):
    unstripped = unstripped_build(STATIC, board)
    stacks = {task.name: task.stack for task in casehard.inspect(unstripped, options_for(board)).tasks}
    assert stacks.keys() == CREATED[STATIC]
    for name in ("director", "worker", "neighbour"):
        assert stacks[f"{name}_task"] == load(unstripped).variable(f"{name}_stack")


@pytest.mark.toolchain
def test_inspect_finds_the_tasks_of_another_kernel():
    """At -O2 the function that creates them is inlined, and no call shows them."""
    unstripped = build("microkernel", "m3", "gcc", "-Os").with_name("full.elf")
    assert {task.name for task in casehard.inspect(unstripped, options_for("m3")).tasks} == CREATED["microkernel"]


@pytest.mark.toolchain
def test_whatever_init_finds_of_a_kernel_its_policy_can_be_met(tmp_path):
    board = "rv32"
    original, output, policy = build("microkernel", board), tmp_path / "out.elf", tmp_path / "policy.toml"
    policy.write_text(casehard.init(original, options_for(board)))
    assert "[tasks]" in policy.read_text()
    assert casehard.harden(original, output, policy=policy).verification.passed
    assert_runs_the_same(original, output, board)


@pytest.mark.toolchain
def test_the_reports_of_inspect_have_the_tasks():
    unstripped = unstripped_build(STATIC, "m3")
    assert {task["name"] for task in as_json("inspect", unstripped)["tasks"]} == CREATED[STATIC]
    printed = casehard_command("inspect", unstripped).stdout
    assert all(name in printed for name in CREATED[STATIC])


@pytest.mark.toolchain
def test_inspect_lists_the_tasks_that_a_hardened_image_allows(kernel):
    found = casehard.inspect(kernel(WITH_JUMPS, "m3", "listed")[1]).tasks
    assert {(task.entry, task.stack) for task in found} == {
        (task.entry, task.stack) for task in tasks_of(WITH_JUMPS, "m3")
    }


def test_firmware_without_a_kernel_has_no_tasks(sample):
    assert casehard.inspect(sample).tasks is None
    assert "[tasks]" not in casehard.init(sample)


@pytest.mark.toolchain
@pytest.mark.parametrize(("program", "board"), [("rtos", "m3"), ("rtos", "rv32"), in_matrix("rtos", "m0")])
def test_from_init_to_the_policy_of_kage(program, board, tmp_path):
    original, output, policy = build(program, board), tmp_path / "out.elf", tmp_path / "policy.toml"
    starter = casehard.init(original, options_for(board))
    document = tomllib.loads(starter)
    assert (document["extends"], len(document["tasks"]["list"])) == ("hardened", len(CREATED[program]))
    stricter = '[require]\ncontext-integrity = "holds"\n[gadgets]\nreachable = "2%"\n'
    policy.write_text(starter.replace('extends = "hardened"', 'extends = "kage"') + stricter)
    assert casehard_command("harden", original, "-o", output, "--policy", policy).exit_code == 0
    [result] = as_json("check", output, "--policy", policy)["images"]
    assert [verdict["status"] for verdict in result["properties"]] == ["holds"] * 5
    assert not any(verdict["conditions"] for verdict in result["properties"])
    counts = result["summary"]
    assert 0 < counts["reachable"] <= counts["found"] / 50
    assert casehard_command("check", original, "--policy", policy).exit_code == 1
    assert_runs_the_same(original, output, board)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    "how",
    [*(("microkernel", board) for board in ("m3", "m0", "rv32")), *((STATIC, b, "at-boot") for b in ("m3", "rv32"))],
    ids=" ".join,
)
def test_without_a_list_only_the_integrity_of_contexts_has_a_condition(kernel, how):
    result = casehard.verify(kernel(*how)[1])
    [verdict] = [verdict for verdict in result.properties if verdict.status != "holds"]
    assert result.passed
    assert (verdict.name, verdict.status) == ("context-integrity", "conditional")
    assert "tasks.list" in " ".join(verdict.conditions)


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
@pytest.mark.parametrize(("program", "rules"), [(WITH_JUMPS, "listed"), (WITH_JUMPS, "isolated")])
def test_with_a_list_every_property_holds(kernel, board, program, rules):
    assert set(statuses_of(casehard.verify(kernel(program, board, rules)[1])).values()) == {"holds"}


@pytest.mark.toolchain
def test_setjmp_on_stacks_that_are_not_listed_is_a_condition_of_every_property(kernel):
    result = casehard.verify(kernel(WITH_JUMPS, "m3")[1])
    assert set(statuses_of(result).values()) == {"conditional"}
    assert all("longjmp" in " ".join(verdict.conditions) for verdict in result.properties)


@pytest.mark.toolchain
@pytest.mark.parametrize("command", ["verify", "check"])
def test_a_policy_that_wants_no_condition_is_told_the_key(kernel, tmp_path, command):
    policy = policy_file(tmp_path, '[require]\ncontext-integrity = "holds"')
    done = casehard_command(command, kernel("microkernel", "m3")[1], "--policy", policy)
    assert done.exit_code == 1
    assert all(part in done.stdout for part in ("only-conditional", "tasks.list"))


def _changed(tasks, **changes):
    """Returns the tasks with a change to the worker, which is the second."""
    return [tasks[0], replace(tasks[1], **changes), *tasks[2:]]


STRICTER = {
    "a list": ("open", lambda tasks: TaskRules(listed=tasks), "does not enforce a list"),
    "a count": ("listed", lambda _: TaskRules(at_boot=4), "more than 4 tasks"),
    "isolation": ("listed", lambda tasks: TaskRules(listed=tasks, isolated=True), "another's stack"),
    "one task fewer": ("listed", lambda tasks: TaskRules(listed=tasks[1:]), "does not list"),
    "another entry": ("listed", lambda tasks: TaskRules(listed=_changed(tasks, entry=tasks[0].entry)), "does not list"),
    "another stack": ("listed", lambda tasks: TaskRules(listed=_changed(tasks, stack=tasks[0].stack)), "does not list"),
    "a smaller stack": (
        "listed",
        lambda tasks: TaskRules(listed=_changed(tasks, stack=Range(tasks[1].stack.start + 64, tasks[1].stack.end))),
        "does not list",
    ),
    "no restart": ("isolated", lambda tasks: TaskRules(listed=_changed(tasks, restarts=False)), "does not list"),
}


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
@pytest.mark.parametrize("wish", STRICTER)
def test_stricter_rules_than_the_image_enforces_fail(kernel, board, wish):
    rules, wanted, message = STRICTER[wish]
    result = casehard.verify(kernel(WITH_JUMPS, board, rules)[1], Options(tasks=wanted(tasks_of(WITH_JUMPS, board))))
    assert not result.passed
    assert statuses_of(result)["context-integrity"] == "fails"
    assert [(finding.rule, message in finding.message) for finding in result.findings] == [("task-rules", True)]


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_looser_rules_than_the_image_enforces_pass(kernel, board):
    tasks, output = tasks_of(WITH_JUMPS, board), kernel(WITH_JUMPS, board, "isolated")[1]
    for listed in ([*tasks, Task("another")], _changed(tasks, stack=None)):
        assert casehard.verify(output, Options(tasks=TaskRules(listed=listed))).passed


@pytest.mark.toolchain
@pytest.mark.parametrize(("count", "status"), [(3, 1), (4, 0), (5, 0)])
def test_the_gate_counts_the_tasks_at_boot(kernel, tmp_path, count, status):
    policy = policy_file(tmp_path, f'[require]\ncontext-integrity = "conditional"\n[tasks]\nat-boot = {count}')
    done = casehard_command("check", kernel(STATIC, "m3", "at-boot")[1], "--policy", policy)
    assert (done.exit_code, "task-rules" in done.stdout) == (status, bool(status))


@pytest.mark.toolchain
def test_a_policy_may_name_tasks_and_stacks_by_their_symbols(tmp_path):
    board = "m3"
    rows = [f'{{ entry = "{name}_task", stack = "{name}_stack" }}' for name in ("director", "worker", "neighbour")]
    rows.append('{ entry = "prvIdleTask", stack = "idle_stack" }')
    policy = policy_file(tmp_path, f'extends = "hardened"\n[tasks]\nlist = [{", ".join(rows)}]\nisolated = true')
    output = tmp_path / "out.elf"
    casehard.harden(unstripped_build(STATIC, board), output, options_for(board), policy=policy)
    assert casehard_command("check", output, "--policy", policy).exit_code == 0
    by_address = Options(tasks=TaskRules(listed=tasks_of(STATIC, board), isolated=True))
    assert casehard.verify(output, by_address).passed
    assert_runs_the_same(build(STATIC, board), output, board, "copies")
