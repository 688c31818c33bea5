"""Each attack succeeds on a control, which lacks the PMP entries or the monitor's check that stops it."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import pytest

import casehard
from casehard.runtime.enclaves import shipped
from casehard.runtime.template import digest
from casehard.verify import released
from corpus.boards import run
from corpus.build import build
from corpus.enclaves.system import join, link, policy_for
from scripts.build_monitor import build_monitor
from tests.support.enclaves import besieged_system, broken_rules, with_table, without_pmp

pytestmark = pytest.mark.toolchain

BOARDS = ("rv32", "rv64")
CHECKS = {
    "memory.c": ("            return true;\n    return false;", "            return true;\n    return true;"),
    "first_stage/first_stage.c": ("LOCKED_NAPOT = 0x98", "LOCKED_NAPOT = 0x18"),
    "machine.c": ("    swap_floats(", "    if (0) swap_floats("),
    "boot.c": ("if (!keeps_settings(plan))", "if (0)"),
    "switch.S": ("    csrw pmpcfg\\number, t0", "    andi t0, t0, -256\n    csrw pmpcfg\\number, t0"),
}


def outcome(image, board, scenario):
    done = run(image, board, scenario)
    assert done.status == 0
    return done.output.strip()


@contextmanager
def changed_monitor(board, changes, folder):
    """Ships a monitor with changed sources, as a release would that vouched for it."""
    arch = board[:4]
    code = build_monitor(arch, changes)
    (folder / f"{arch}.bin").write_bytes(code)
    rows = [*released.rows(), released.Row(f"enclaves/{arch}", casehard.__version__, len(code), digest(code))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(released, "rows", lambda: rows)
        patch.setattr(shipped, "FOLDER", folder)
        shipped.shipped.cache_clear()
        try:
            yield
        finally:
            shipped.shipped.cache_clear()


@pytest.fixture(scope="module")
def careless(tmp_path_factory):
    """Gives a system whose monitor checks no pointer, leaves the key open, and swaps no floating-point register."""

    @cache
    def get(board):
        folder = tmp_path_factory.mktemp("careless")
        with changed_monitor(board, CHECKS, folder):
            joined = besieged_system(board, folder)
            return joined, with_table(joined, folder / "open.elf", without_pmp)

    return get


@pytest.mark.parametrize("board", BOARDS)
def test_the_pmp_stops_the_kernel_and_other_enclaves(besieged, board, tmp_path):
    control = with_table(besieged(board), tmp_path / "open.elf", without_pmp)
    of_kernel = ("read", "write", "read-code", "write-code", "write-monitor", "forge", "registers")
    for scenario in (*of_kernel, "peer-read", "peer-write", "peer-timer", "peer-buffer"):
        found = outcome(control, board, scenario), outcome(besieged(board), board, scenario)
        assert found == ("BROKEN", "HELD"), scenario
    assert "open-enclave" in broken_rules(control)


def test_the_monitor_checks_what_it_is_given(besieged, careless):
    control, without_entries = careless("rv64")
    aims = ("send", "receive", "report", "nonce", "debugger", "across")
    for scenario in (*(f"aim-{aim}" for aim in aims), "peer-aim", "registers"):
        assert outcome(control, "rv64", scenario) == "BROKEN", scenario
        assert [outcome(besieged(board), board, scenario) for board in BOARDS] == ["HELD", "HELD"], scenario
    assert outcome(without_entries, "rv64", "read-key") == "BROKEN"
    assert broken_rules(control) == {"no-monitor"}


@pytest.mark.parametrize("board", BOARDS)
def test_the_key_stays_closed_whatever_the_table_says(besieged, board, tmp_path):
    assert outcome(with_table(besieged(board), tmp_path / "open.elf", without_pmp), board, "read-key") == "HELD"


@pytest.mark.parametrize("board", BOARDS)
def test_a_bad_call_gets_an_error_and_harms_nobody(besieged, board):
    lines = outcome(besieged(board), board, "bad-calls").splitlines()
    results = [int(line.split()[-1]) for line in lines[:17]]
    assert results == [-1, -3, -3, -2, -2, -5, -2, -2, -6, -2, -6, -8, 0, -7, -4, -6, -6]
    assert lines[17:] == ["-2 -2 -2 -2", "enclave_state(INTRUDER, NULL) 4", "HELD"]
    assert outcome(besieged(board), board, "random-calls").endswith("HELD")


def test_a_new_life_finds_nothing_of_the_old(besieged):
    assert outcome(besieged(), "rv32", "recreate") == "life 1\n0 0 0\nlife 1"


@pytest.mark.parametrize("board", [*BOARDS, "rv32im"])
def test_a_stock_kernel_and_other_enclaves_go_on_beside_one_that_spins(board, tmp_path):
    kernel, tasks = build("rtos", board), [("neighbour", {"trusts": names}) for names in ([], ["e3"], ["e2"])]
    joined = join(kernel, policy_for(board, tasks, "slice = 500", sharing=(2, 3)), tmp_path)
    exchange = "<done 5 from 3: 40, 9>"
    for scenario in ("none", "queue", "interrupts"):
        before, after = run(kernel, board, scenario), run(joined, board, scenario)
        assert (after.status, after.output.replace(exchange, "")) == (0, before.output)
        assert exchange in after.output


def test_only_the_timer_stops_an_enclave_that_spins(tmp_path):
    """In the control, a turn lasts for minutes. The kernel gives up its own."""
    joined = join(link("sleeper", "rv32"), policy_for("rv32", [("neighbour", {})]), tmp_path)
    control = with_table(joined, tmp_path / "control.elf", lambda table: replace(table, slice=1 << 31))
    stuck, done = run(control, "rv32", seconds=2), run(joined, "rv32")
    assert (stuck.status, "awake" in stuck.output) == (None, False)
    assert (done.status, done.output) == (0, "asleep\nawake\n")


@pytest.mark.parametrize("board", BOARDS)
def test_an_enclave_can_be_hardened(board, tmp_path):
    def outcomes(harden):
        policy = policy_for(board, [("overflow", {"start": "kernel", "harden": harden})])
        joined = join(link("host", board), policy, tmp_path)
        return [run(joined, board, scenario).status for scenario in ("none", "return", "monitor", "call")]

    assert outcomes(harden=False) == [0, 66, 66, 66]
    assert outcomes(harden=True) == [0, 0, 0, 86]


@pytest.mark.parametrize("cpu", ["pmp=false", "u=false,s=false,h=false,mmu=false"])
def test_nothing_runs_on_a_core_that_cannot_isolate(besieged, cpu):
    done = run(besieged(), "rv32", "read", seconds=1.5, cpu=cpu)
    assert done.status in (None, 86)
    assert done.output == "" or done.output.startswith("casehard: the core lacks user mode")


def test_enclaves_run_on_a_core_whose_timer_lags_and_whose_sc_faults(tmp_path):
    """QEMU has neither, so the monitor is made to see a stale interrupt in each turn, and an A that is not there."""
    quirks = {
        "boot.c": ("= CSR_READ(misa)", "= CSR_READ(misa) | 1"),
        "schedule.c": ("set_alarm(monitor->turn_end)", "set_alarm(0)"),
        "traps.c": ("return on_interrupt(", "return set_alarm(monitor->turn_end), on_interrupt("),
    }
    tasks = [("neighbour", {"trusts": names}) for names in ([], ["e3"], ["e2"])]
    with changed_monitor("rv32im", quirks, tmp_path):
        joined = join(build("rtos", "rv32im"), policy_for("rv32im", tasks, "slice = 500", sharing=(2, 3)), tmp_path)
    assert "<done 5 from 3: 40, 9>" in outcome(joined, "rv32im", "none")


def test_signing_holds_back_no_interrupt_for_long(tmp_path):
    joined = join(link("punctual", "rv32"), policy_for("rv32", [("vault", {"start": "kernel"})]), tmp_path)
    assert 0 < int(outcome(joined, "rv32", "none")) < 70_000
