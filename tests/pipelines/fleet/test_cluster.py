import json
import os
import signal
import socket
import threading
from contextlib import chdir

import pytest

import casehard
from casehard.pipelines.fleet import cluster as cluster_module
from tests.pipelines.fleet.processes import LIMIT, Cluster, finish, has_ended, wait_for

pytestmark = pytest.mark.toolchain


def _refusal(line):
    return 2, b"", f"casehard: {line}\n"


def _unfinished_run(fleet, processes):
    """Results are coming in, but the only worker will stop short of the end."""
    cluster = Cluster(processes)
    cluster.add_workers(only={"hold_after": 50})
    run = processes.check(fleet, "--scheduler", cluster.address)
    wait_for(lambda: len(cluster.images("only", "done")) >= 10)
    return cluster, run


def test_two_workers_without_the_files_give_the_same_report(fleet, processes):
    cluster = Cluster(processes)
    workers = cluster.add_workers(threads=2, first={}, second={})
    assert finish(processes.check(fleet, "--scheduler", cluster.address)) == fleet.on_one_core
    assert cluster.images("first", "done")
    assert cluster.images("second", "done")
    assert {process.cwd() for process in [cluster.scheduler, *workers]} == {str(cluster.folder.resolve())}
    assert not list(cluster.folder.iterdir())


def test_the_report_is_the_same_when_a_worker_is_killed_half_way(fleet, processes):
    cluster = Cluster(processes)
    victim, _ = cluster.add_workers(victim={"hold_after": 25}, survivor={"hold_after": 25})
    run = processes.check(fleet, "--scheduler", cluster.address)
    (interrupted,) = wait_for(lambda: cluster.images("victim", "held"))
    wait_for(lambda: cluster.images("survivor", "held"))
    victim.kill()
    assert victim.wait(LIMIT) == -signal.SIGKILL

    by_victim, by_survivor = set(cluster.images("victim", "done")), set(cluster.images("survivor", "done"))
    remaining = set(fleet.paths) - by_victim - by_survivor
    assert (len(by_victim), len(by_survivor), len(remaining), run.poll()) == (25, 25, 50, None)
    (processes.scratch / "survivor.go").touch()

    assert finish(run) == fleet.on_one_core
    by_survivor = set(cluster.images("survivor", "done"))
    assert interrupted in by_survivor
    assert remaining - by_survivor == {"images/missing.elf"}
    assert by_victim - by_survivor, "the report must have results that only the victim computed"


def test_an_image_that_kills_workers_costs_only_itself(fleet, processes):
    cluster = Cluster(processes, DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="0")
    fatal = {"dies_on": fleet.paths[0]}
    cluster.add_workers(first=fatal, second=fatal, third=fatal)
    status, out, err = finish(processes.check(fleet, "--scheduler", cluster.address, count=5))
    assert (status, err.splitlines()[0]) == (2, f"casehard: {fleet.paths[0]}: each Dask worker that tried it died")
    assert json.loads(out)["images"][1:] == fleet.images[1:5]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_a_scheduler_that_dies_is_one_error(fleet, processes, how):
    cluster, run = _unfinished_run(fleet, processes)
    cluster.scheduler.send_signal(how)
    assert finish(run) == _refusal(f"lost the Dask scheduler at {cluster.address}")


def test_ctrl_c_leaves_no_process_and_a_cluster_that_still_works(fleet, processes):
    cluster, run = _unfinished_run(fleet, processes)
    children = run.children(recursive=True)
    os.killpg(run.pid, signal.SIGINT)
    assert finish(run) == (-signal.SIGINT, b"", "")
    assert children
    assert wait_for(lambda: all(map(has_ended, children)))
    (processes.scratch / "only.go").touch()
    with chdir(fleet.folder):
        again = casehard.check(fleet.paths[:4], "policy.toml", scheduler=cluster.address, list_gadgets=True)
        assert again == casehard.check(fleet.paths[:4], "policy.toml", list_gadgets=True)


@pytest.mark.parametrize(
    ("faults", "cause"), [({"lacks": "casehard"}, "No module named 'casehard"), ({"version": "0.0"}, "casehard 0.0")]
)
def test_a_worker_without_this_casehard_is_one_error(fleet, processes, faults, cause):
    cluster = Cluster(processes)
    cluster.add_workers(only=faults)
    with chdir(fleet.folder), pytest.raises(casehard.InputError, match=f"^a Dask worker cannot run casehard .*{cause}"):
        casehard.check(fleet.paths, "policy.toml", scheduler=cluster.address)


def test_a_scheduler_without_workers_is_given_up(fleet, processes, monkeypatch):
    monkeypatch.setattr(cluster_module, "NO_WORKER_SECONDS", 1)
    with chdir(fleet.folder), pytest.raises(casehard.InputError, match=r"has had no worker for 1 s$"):
        casehard.check(fleet.paths, "policy.toml", scheduler=Cluster(processes).address)


@pytest.fixture
def port():
    """Ours until the test ends, and closed unless the test listens on it."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def _address(port):
    return f"tcp://127.0.0.1:{port.getsockname()[1]}"


def test_a_closed_port_is_one_error_without_retries(fleet, processes, port):
    expected = _refusal(f"cannot reach the Dask scheduler at {_address(port)}: Connection refused")
    assert finish(processes.check(fleet, "--scheduler", _address(port))) == expected


def test_a_port_that_never_answers_is_given_up(fleet, port, monkeypatch):
    monkeypatch.setattr(cluster_module, "SILENCE_SECONDS", 3)
    port.listen()
    with chdir(fleet.folder), pytest.raises(casehard.InputError, match=r"has not answered for 3 s$"):
        casehard.check(fleet.paths, "policy.toml", scheduler=_address(port))


def test_the_port_of_a_web_server_is_one_error(fleet, port):
    def serve():
        for _ in "casehard's knock", "Dask's connection":
            with port.accept()[0] as connection:
                if connection.recv(1000):
                    connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    port.listen()
    threading.Thread(target=serve, daemon=True).start()
    with chdir(fleet.folder), pytest.raises(casehard.InputError, match=r"does not answer as a Dask scheduler"):
        casehard.check(fleet.paths, "policy.toml", scheduler=_address(port))


@pytest.mark.parametrize("address", ["", "127.0.0.1"])
def test_an_address_needs_a_host_and_a_port(fleet, address):
    with chdir(fleet.folder), pytest.raises(casehard.InputError, match="expected an address such as tcp://HOST:8786"):
        casehard.check(fleet.paths, "policy.toml", scheduler=address)


def test_without_dask_the_extra_is_named(fleet, processes, port):
    run = processes.check(fleet, "--scheduler", _address(port), faults={"lacks": "distributed"})
    assert finish(run) == _refusal("--scheduler needs Dask; install casehard with the extra [cluster]")
