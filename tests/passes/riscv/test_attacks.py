"""Each attack takes over the original under QEMU, and does not take over the hardened image."""

import pytest

from corpus.boards import run
from tests.support import VIOLATION, in_matrix
from tests.support.attacks import NEUTRALISED, attack

pytestmark = pytest.mark.toolchain

CAUGHT = {
    "return-everywhere": "store", "by-bytes": "store", "by-halves": "store", "by-atomic": "store",
    "by-float": "store", "patch-code": "store", "call-middle": "call", "jump-middle": "call", "inject": "call",
    "longjmp": "longjmp", "interrupt-frame": "context",
}  # fmt: skip
SIEGE = {
    "recursion": "stack", "large-frames": "stack", "large-alloca": "stack", "returned-frame": "longjmp",
    "skipped-frame": "longjmp", "goto": "jump", "bad-call": "call", "bad-call-once": "call", "skip": "context",
    "skip-interrupted": "context", "abandoned-handler": "context", "saved-mepc": "context", "saved-mprv": "store",
    "saved-mpp": "store", "saved-mtvec": "trap",
}  # fmt: skip
MACHINE_MODE_ALONE = "u=false,s=false,h=false"
BUILDS = [
    ("rv32", "gcc", "-O2", "pmp"),
    ("rv32", "gcc", "-O2", "checks"),
    in_matrix(("rv32im", "gcc", "-Os", "pmp")),
    ("rv64", "clang", "-Oz", "pmp"),
    ("rv64", "clang", "-Oz", "checks"),
]


def violations(causes):
    return {scenario: (VIOLATION, f"casehard: violation: {cause}\n") for scenario, cause in causes.items()}


@pytest.mark.parametrize("how", BUILDS, ids=" ".join)
def test_attacks_on_the_firmware_are_stopped(hardened, how):
    images = hardened("victim", *how[:3], isolation=how[3])
    outcomes = {scenario: attack(images, how[0], scenario) for scenario in [*NEUTRALISED, *CAUGHT]}
    assert outcomes == violations(CAUGHT) | dict.fromkeys(NEUTRALISED, (0, "SAFE\n"))


@pytest.mark.parametrize("how", BUILDS, ids=" ".join)
def test_attacks_on_the_protections_are_stopped(hardened, how):
    images = hardened("siege", *how[:3], isolation=how[3])
    assert {scenario: attack(images, how[0], scenario) for scenario in SIEGE} == violations(SIEGE)


@pytest.mark.parametrize(
    ("name", "stopped", "open_to"),
    [
        ("cfi", "bad-call", "returned-frame"),
        ("shadow-stack", "returned-frame", "bad-call"),
        ("store-hardening", "recursion", "bad-call"),
    ],
)
def test_a_pass_alone_stops_its_own_attack_and_no_other(hardened, name, stopped, open_to):
    images = hardened("siege", "rv32", passes=(name,))
    assert "HIJACKED" not in attack(images, "rv32", stopped)[1]
    assert "HIJACKED" in attack(images, "rv32", open_to)[1]


def test_halt_stops_the_firmware(hardened):
    after = run(hardened("siege", "rv32", on_violation="halt")[1], "rv32", "bad-call", seconds=2)
    assert (after.status, after.output) == (None, "STARTED\n")


@pytest.mark.parametrize("isolation", ["pmp", "checks"])
def test_a_function_of_the_firmware_gets_the_cause(hardened, isolation):
    images = hardened("siege", "rv32", symbols=True, on_violation="report_violation", isolation=isolation)
    for scenario, cause in {"saved-mprv": 1, "bad-call": 2, "recursion": 4, "skip": 5}.items():
        assert attack(images, "rv32", scenario) == (40 + cause, f"hook {cause}\n")


@pytest.mark.parametrize("how", [BUILDS[0], BUILDS[3]], ids=" ".join)
def test_the_image_does_not_run_without_its_pmp(hardened, how):
    original, output = hardened("victim", *how[:3], isolation="pmp")
    assert run(original, how[0], cpu="pmp=false").status == 0
    after = run(output, how[0], cpu="pmp=false")
    assert (after.status, after.output) == (VIOLATION, "casehard: violation: pmp\n")


def test_the_image_does_not_run_without_user_mode(hardened):
    original, output = hardened("victim", "rv32", isolation="pmp")
    assert run(original, "rv32", cpu=MACHINE_MODE_ALONE).status == 0
    after = run(output, "rv32", cpu=MACHINE_MODE_ALONE)
    assert (after.status, after.output) == (VIOLATION, "casehard: violation: pmp\n")


def test_not_even_the_hook_runs_without_the_pmp(hardened):
    output = hardened("siege", "rv32", symbols=True, on_violation="report_violation", isolation="pmp")[1]
    after = run(output, "rv32", seconds=1, cpu="pmp=false")
    assert (after.status, after.output) == (None, "")


def test_checks_need_neither_pmp_nor_user_mode(hardened):
    output, bare = hardened("victim", "rv32", isolation="checks")[1], "pmp=false,u=false,s=false,h=false"
    assert run(output, "rv32", cpu=bare).status == 0
    after = run(output, "rv32", "return-everywhere", cpu=bare)
    assert (after.status, after.output) == (VIOLATION, "STARTED\ncasehard: violation: store\n")
