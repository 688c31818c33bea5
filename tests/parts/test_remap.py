"""A register that can put RAM in place of the vector table is closed, or every property is conditional on it."""

import pytest

import casehard
from tests.support import VIOLATION
from tests.support.parts import firmware, hardened, policy_file, status, through_pointer

pytestmark = pytest.mark.toolchain

# No board of QEMU has such a register, so the reload value of a timer stands in for it.
REGISTER = 0x4000_0008
PART = '[part]\narch = "armv7m"\nflash = ["0:256K"]\nram = ["0x20000000:64K"]\nregions = 8\n'
REMAPPING = f'{PART}remap = ["{REGISTER:#x}:4"]'


def statuses(verification):
    assert verification.passed
    return {str(verdict.status) for verdict in verification.properties}


def test_it_is_closed_to_firmware_that_is_not_seen_to_write_it(tmp_path):
    attack = firmware(tmp_path, through_pointer(REGISTER))
    for part, expected in ((PART, 7), (REMAPPING, VIOLATION)):
        output, result = hardened(attack, policy_file(tmp_path, part), isolation="checks", boot_test=False)
        assert (status(output, "mps2-an385"), statuses(result.verification)) == (expected, {"holds"})


def test_the_verifier_finds_it_open_whatever_the_image_claims(tmp_path):
    output, _ = hardened(firmware(tmp_path, "nop"), policy_file(tmp_path, PART), isolation="checks")
    result = casehard.verify(output, policy=policy_file(tmp_path, REMAPPING))
    assert (result.passed, {finding.rule for finding in result.findings}) == (False, {"only-conditional"})


@pytest.mark.parametrize(("offset", "expected"), [(0, "conditional"), (8, "holds")], ids=["CFGR1", "EXTICR1"])
def test_an_stm32f0_that_writes_it_has_every_property_on_a_condition(tmp_path, offset, expected):
    image = firmware(tmp_path, f"ldr r0, =0x40010000; movs r1, #3; str r1, [r0, #{offset}]", flash=0x0800_0000)
    verification = casehard.verify(hardened(image, part="STM32F072RB", arch="armv6m")[0])
    assert statuses(verification) == {expected}
    assert all("0x40010000" in text for verdict in verification.properties for text in verdict.conditions)
