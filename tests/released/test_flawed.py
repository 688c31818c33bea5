"""An image that a release made with a flaw is told so by name. The same routine in an image without it is not."""

from pathlib import Path

import pytest

import casehard
from casehard.image.files import load
from tests.support import patched, routine_address

FLAWED = Path(__file__).parent / "0.1" / "flawed"
NEVER_MADE, NOT_RUN_YET = "a call of setjmp that was never made", "a task that has not run yet"


def withdrawals(image, flaw):
    findings = casehard.verify(image).findings
    return [found.message for found in findings if found.rule == "withdrawn-routine" and flaw in found.message]


@pytest.mark.parametrize(
    ("name", "routine", "flaw"),
    [
        *((f"setjmps-{board}", "resume", NEVER_MADE) for board in ("m3", "m0", "rv32")),
        *((f"at-boot-{board}", "task_start", NOT_RUN_YET) for board in ("m3", "rv32")),
    ],
)
def test_the_release_and_the_flaw_are_named(name, routine, flaw):
    [message] = withdrawals(FLAWED / f"{name}.elf", flaw)
    assert message.startswith(f"routine {routine}, as released with casehard 0.1, is withdrawn")


def test_resume_is_not_withdrawn_where_no_two_calls_share_a_cookie(tmp_path):
    image = FLAWED / "setjmps-m3.elf"
    second_row = routine_address(image, "resume_table") + 12
    assert load(image).number(second_row)
    assert not withdrawals(patched(image, tmp_path / "one-call.elf", {second_row: bytes(4)}), NEVER_MADE)


def test_a_kernel_that_claimed_no_more_than_it_has_is_not_withdrawn():
    assert not withdrawals(FLAWED.parent / "kernel-m3-mpu.elf", NOT_RUN_YET)
    assert not withdrawals(FLAWED.parent / "kernel-m3-listed.elf", NOT_RUN_YET)
