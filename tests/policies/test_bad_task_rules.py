"""A mistake under [tasks] gets one line that names the file, the key and the cause."""

import json
import tomllib

import jsonschema
import pytest

import casehard
from casehard import Range, Task, TaskRules
from tests.support import casehard_command
from tests.support.rtos import policy_file

MISTAKES = {
    "lst = []": "tasks.lst: unknown key; did you mean 'list'",
    "listed = []": "tasks.listed: unknown key; did you mean 'list'",
    "at_boot = 3": "did you mean 'at-boot'",
    "stack = 4096": "tasks.stack: unknown key; it belongs under [target]",
    "list = []": "tasks.list: it is empty",
    'list = "worker"': "tasks.list: expected a list",
    'list = ["worker"]': "tasks.list[1]: expected a table",
    'list = [{ entry = "a" }, { stack = "b" }]': "tasks.list[2].entry: missing",
    'list = [{ entry = " " }]': "tasks.list[1].entry: expected text that is not blank",
    "list = [{ entry = -4 }]": "tasks.list[1].entry: expected a number from 0 up",
    "list = [{ entry = true }]": "tasks.list[1].entry: expected",
    'list = [{ entry = "0xZZ" }]': "tasks.list[1].entry: '0xZZ'",
    'list = [{ entry = "a", stak = "b" }]': "tasks.list[1].stak: unknown key; did you mean 'stack'",
    'list = [{ entry = "a", isolated = true }]': "tasks.list[1].isolated: unknown key; it belongs under [tasks]",
    'list = [{ entry = "a", stack = 1024 }]': "tasks.list[1].stack: expected text",
    'list = [{ entry = "a", stack = "0x20000000:" }]': "tasks.list[1].stack: ",
    'list = [{ entry = "a", stack = "0x20000000:0" }]': "is empty",
    'list = [{ entry = "a", restarts = "yes" }]': "tasks.list[1].restarts: expected true or false",
    "list = [" + '{ entry = "a" }, ' * 251 + "]": "tasks.list is for 1 to 250 tasks, not 251",
    "at-boot = 0": "tasks.at-boot: ",
    "at-boot = 251": "tasks.at-boot: ",
    "at-boot = true": "tasks.at-boot: expected a whole number",
    'at-boot = "4"': "tasks.at-boot: expected a whole number",
    "most = -1": "tasks.most: ",
    "most = 2.5": "tasks.most: expected a whole number",
    "isolated = 1": "tasks.isolated: expected true or false",
    "isolated = true": "tasks.isolated needs tasks.list",
    'isolated = true\nlist = [{ entry = "a", stack = "b" }, { entry = "c" }]': "a stack for every task",
    "memory = [4096]": "tasks.memory: expected text",
    'memory = "heap"': "tasks.memory: 'heap' is not ORIGIN:LENGTH",
}

EVERY_KEY = """[tasks]
list = [
    { entry = "worker", stack = "worker_stack", restarts = true },
    { entry = 0x400, stack = "0x20001000:1K" },
    { entry = "0x500", stack = "idle_stack" },
]
at-boot = 3
isolated = true
most = 4
memory = "0x20002000:8K"
"""


@pytest.mark.parametrize("text", MISTAKES, ids=lambda text: text[:50])
def test_a_mistake_gets_status_2(sample, text):
    policy = policy_file(sample.parent, f'extends = "hardened"\n[tasks]\n{text}')
    done = casehard_command("harden", sample, "-o", sample.with_name("out.elf"), "--policy", policy)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "policy.toml: " in done.stderr
    assert MISTAKES[text] in done.stderr


@pytest.mark.parametrize(
    "rules", [{"at_boot": 0}, {"most": 251}, {"isolated": True, "listed": [Task("worker")]}], ids=str
)
def test_the_api_rejects_the_same(rules):
    with pytest.raises(casehard.InputError, match=r"tasks\."):
        TaskRules(**rules)


def test_every_key_is_read(tmp_path):
    listed = (
        Task("worker", "worker_stack", True),
        Task(0x400, Range(0x2000_1000, 0x2000_1400)),
        Task(0x500, "idle_stack"),
    )
    wanted = TaskRules(listed=listed, at_boot=3, isolated=True, most=4, memory=Range(0x2000_2000, 0x2000_4000))
    assert casehard.load_policy(policy_file(tmp_path, EVERY_KEY)).options.tasks == wanted
    jsonschema.validate(tomllib.loads(f"version = 1\n{EVERY_KEY}"), json.loads(casehard_command("schema").stdout))


def test_memory_may_be_a_list_as_ram_is(tmp_path):
    policy = policy_file(tmp_path, '[tasks]\nmemory = ["0x20002000:4K", "0x20004000:1K"]')
    spans = [Range(0x2000_2000, 0x2000_3000), Range(0x2000_4000, 0x2000_4400)]
    assert casehard.load_policy(policy).options.tasks.more_memory == spans


def test_a_list_replaces_the_one_that_it_extends(tmp_path):
    policy_file(tmp_path, EVERY_KEY).rename(tmp_path / "base.toml")
    policy = policy_file(tmp_path, 'extends = "base.toml"\n[tasks]\nlist = [{ entry = "only", stack = "its_stack" }]')
    rules = casehard.load_policy(policy).options.tasks
    assert (rules.listed, rules.at_boot, rules.isolated) == ((Task("only", "its_stack"),), 3, True)
