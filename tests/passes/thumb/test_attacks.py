"""Each attack takes over the original under QEMU, and does not take over the hardened image."""

import pytest

from casehard.image.files import load
from corpus.boards import run
from corpus.build import build
from tests.support import VIOLATION
from tests.support.attacks import CAUGHT, NEUTRALISED, SIEGE, attack

pytestmark = pytest.mark.toolchain

BUILDS = [("m3", "gcc", "-O0"), ("m4f", "gcc", "-O2"), ("m33", "clang", "-Oz")]


@pytest.mark.parametrize("how", BUILDS, ids=" ".join)
def test_attacks_on_the_firmware_are_stopped(hardened, how):
    images = hardened("victim", *how)
    outcomes = {scenario: attack(images, how[0], scenario) for scenario in [*NEUTRALISED, *CAUGHT]}
    expected = {scenario: (VIOLATION, f"casehard: violation: {cause}\n") for scenario, cause in CAUGHT.items()}
    assert outcomes == expected | dict.fromkeys(NEUTRALISED, (0, "SAFE\n"))


def test_a_vendor_image_with_no_options_is_protected(hardened):
    images = hardened("victim", "stm32")
    for scenario in ("return-everywhere", "by-bit-band", "call-middle", "interrupt-pc", "longjmp"):
        assert attack(images, "stm32", scenario) == (VIOLATION, f"casehard: violation: {CAUGHT[scenario]}\n")


@pytest.mark.parametrize("how", BUILDS, ids=" ".join)
def test_attacks_on_the_protections_are_stopped(hardened, how):
    images = hardened("siege", *how)
    outcomes = {scenario: attack(images, how[0], scenario) for scenario in SIEGE}
    assert outcomes == {scenario: (VIOLATION, f"casehard: violation: {cause}\n") for scenario, cause in SIEGE.items()}


@pytest.mark.parametrize(
    ("name", "stopped", "open_to"),
    [
        ("cfi", "call-middle", "return"),
        ("shadow-stack", "return", "call-middle"),
        ("store-hardening", "patch-code", "return"),
    ],
)
def test_a_pass_alone_stops_its_own_attack_and_no_other(hardened, name, stopped, open_to):
    images = hardened("victim", "m4f", passes=(name,))
    assert "HIJACKED" not in attack(images, "m4f", stopped)[1]
    assert "HIJACKED" in attack(images, "m4f", open_to)[1]


def test_a_nested_interrupt_cannot_change_a_frame_that_is_not_yet_saved(hardened):
    """Each delay lands the second interrupt one instruction earlier, from the dispatcher's last to its first."""
    original, output = hardened("siege", "m3")
    assert any("HIJACKED" in run(original, "m3", str(delay)).output for delay in range(345, 360))
    outcomes = [run(output, "m3", str(delay)).output for delay in range(220, 365)]
    preempted = [outcome for outcome in outcomes if outcome]
    assert outcomes[0] == outcomes[-1] == ""
    assert preempted[-1].startswith("FIRST")
    assert {outcome.partition("\n")[2] for outcome in preempted} == {"casehard: violation: context\n"}


def test_halt_stops_the_firmware(hardened):
    after = run(hardened("siege", "m4f", on_violation="halt")[1], "m4f", "bad-call", seconds=2)
    assert (after.status, after.output) == (None, "STARTED\n")


def test_reset_restarts_the_firmware(hardened):
    images = hardened("siege", "m4f", on_violation="reset")
    assert attack(images, "m4f", "bad-call-once") == (0, "STARTED\nRESTARTED\nSAFE\n")


def test_a_function_of_the_firmware_gets_the_cause(hardened):
    names = load(build("siege", "m4f").with_name("full.elf")).function_names
    address = next(address for address, name in names.items() if name == "report_violation")
    by_symbol = hardened("siege", "m4f", symbols=True, on_violation="report_violation")
    by_address = hardened("siege", "m4f", on_violation=hex(address + 1))
    assert attack(by_symbol, "m4f", "bad-call") == (42, "hook 2\n")
    assert attack(by_address, "m4f", "recursion") == (44, "hook 4\n")


@pytest.mark.parametrize("setting", ["has-mpu=false", "pmsav7-dregion=4"])
def test_the_image_does_not_run_without_its_mpu(hardened, setting):
    original, output = hardened("drivers", "m3")
    extra = ("-global", f"cortex-m3-arm-cpu.{setting}")
    assert run(original, "m3", extra=extra).status == 0
    after = run(output, "m3", extra=extra)
    assert (after.status, after.output) == (VIOLATION, "casehard: violation: mpu\n")


def test_the_image_does_not_run_on_the_other_generation_of_mpu(hardened):
    after = run(hardened("drivers", "m3", arch="armv8m", facts=None, isolation="mpu")[1], "m3")
    assert (after.status, after.output) == (VIOLATION, "casehard: violation: mpu\n")
