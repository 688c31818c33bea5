import json
import os
import shutil
import signal
import sys
from contextlib import chdir

import pytest

import casehard
from tests.pipelines.fleet.images import UNREADABLE
from tests.pipelines.fleet.processes import finish, has_ended, lines, wait_for

pytestmark = pytest.mark.toolchain

SCRIPT = """
import casehard
print("started")
result = casehard.check(["images/plain-20.elf", "images/verified-00.elf"], "policy.toml", jobs=2)
print([(image.passed, image.error) for image in result.images])
"""


def test_an_unreadable_image_is_its_own_result_and_the_rest_go_on(fleet):
    status, _, err = fleet.on_one_core
    assert [image["image"] for image in fleet.images] == fleet.paths
    errors = {image["image"]: image["error"] for image in fleet.images if image["error"]}
    assert set(errors) == {f"images/{name}" for name in UNREADABLE}
    assert (status, err.splitlines()) == (2, [f"casehard: {error}" for error in errors.values()])


def test_the_fleet_is_a_hundred_distinct_images_with_mixed_verdicts(fleet):
    read = {image["image"]: image for image in fleet.images if not image["error"]}
    assert len(fleet.paths) == 100 == len({image["sha256"] for image in read.values()}) + len(UNREADABLE)
    assert {image["arch"] for image in read.values()} >= {"armv7em", "rv64", "aarch64"}
    verdicts = {"plain-09": True, "plain-10": False, "verified-00": True, "riscv-1": True, "aarch64-9": False}
    assert {name: read[f"images/{name}.elf"]["passed"] for name in verdicts} == verdicts
    assert [waiver["state"] for waiver in json.loads(fleet.on_one_core[1])["waivers"]] == ["used"]


def test_two_jobs_give_the_same_report(fleet, processes):
    assert finish(processes.check(fleet, "--jobs", 2)) == fleet.on_one_core


def test_a_process_that_dies_costs_only_its_image(fleet, processes):
    fatal = fleet.paths[2]
    status, out, err = finish(processes.check(fleet, "--jobs", 2, count=5, faults={"dies_on": fatal}))
    images = json.loads(out)["images"]
    lost = images.pop(2)
    assert (lost["passed"], lost["error"]) == (False, f"{fatal}: the process that checked it died twice (SIGKILL)")
    assert images == fleet.images[:2] + fleet.images[3:5]
    assert (status, err.splitlines()[0]) == (2, f"casehard: {lost['error']}")


def test_an_image_whose_process_dies_once_is_tried_again(fleet, processes, tmp_path):
    faults = {"dies_on": fleet.paths[2], "once": tmp_path / "died"}
    _, out, err = finish(processes.check(fleet, "--jobs", 2, count=3, faults=faults))
    assert faults["once"].exists()
    assert (json.loads(out)["images"], err) == (fleet.images[:3], "")


@pytest.mark.parametrize("from_file", [True, False], ids=["script", "python -c"])
def test_a_caller_needs_no_main_guard(fleet, processes, tmp_path, from_file):
    (tmp_path / "script.py").write_text(SCRIPT)
    words = [tmp_path / "script.py"] if from_file else ["-c", SCRIPT]
    assert finish(processes.python(*words, cwd=fleet.folder)) == (0, b"started\n[(False, None), (True, None)]\n", "")


def test_processes_that_cannot_start_are_one_error_and_no_image_is_blamed(fleet, monkeypatch):
    with chdir(fleet.folder), monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "no-python")
        with pytest.raises(casehard.InputError, match=r"^cannot start a Python process: no-python ended at once$"):
            casehard.check(fleet.paths, "policy.toml", jobs=2)


def test_a_file_in_the_checked_folder_stands_in_for_no_module(fleet, processes, tmp_path):
    checkout = shutil.copytree(fleet.folder, tmp_path / "checkout")
    for module in ("loky", "multiprocessing", "psutil"):
        (checkout / f"{module}.py").write_text(f"open('{module} ran', 'w').close()")
    (tmp_path / "script.py").write_text(SCRIPT)
    assert finish(processes.python(tmp_path / "script.py", cwd=checkout))[0] == 0
    assert not list(checkout.glob("* ran"))


def _held_run(fleet, processes):
    """Starts a run, and waits until both processes are in an image that never ends."""
    journal = processes.scratch / "journal"
    run = processes.check(fleet, "--jobs", 2, faults={"journal": journal, "hold_after": 0})
    wait_for(lambda: sum(line.startswith("held") for line in lines(journal)) == 2)
    children = run.children(recursive=True)
    assert len(children) >= 2  # the pool also has processes that clean up after it
    return run, children


def test_ctrl_c_ends_the_run_and_leaves_no_process(fleet, processes):
    run, children = _held_run(fleet, processes)
    os.killpg(run.pid, signal.SIGINT)
    assert finish(run) == (-signal.SIGINT, b"", "")
    assert wait_for(lambda: all(map(has_ended, children)))


def test_the_processes_go_when_the_command_is_killed(fleet, processes):
    run, children = _held_run(fleet, processes)
    run.kill()
    assert wait_for(lambda: all(map(has_ended, children)))
