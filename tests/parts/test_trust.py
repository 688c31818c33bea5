"""Memory that the protections cannot count on, and a manifest that the verifier cannot."""

from dataclasses import replace

import pytest

import casehard
from casehard import Range
from casehard.model.exempt import ExemptCode
from casehard.planning.thumb import planner
from casehard.planning.thumb.openings import beside
from tests.support import manifest_of, patched
from tests.support.parts import firmware, hardened, through_pointer

pytestmark = pytest.mark.toolchain

FLASH = 0x0800_0000
SRAM, SDRAM = Range(0x2000_0000, 0x2000_4000), Range(0xC000_0000, 0xC080_0000)


def test_a_manifest_cannot_borrow_the_rom_of_another_part(tmp_path):
    """An RP2040 has its ROM at 0, where an STM32 shows the image's own code."""
    main = "ldr r0, =variable; ldr r1, =0x1235; str r1, [r0]; ldr r1, [r0]; blx r1"
    exempt = ExemptCode(external=[Range(0, 0x4000)])
    output, _ = hardened(firmware(tmp_path, main, flash=FLASH), exempt=exempt, boot_test=False)
    forged = replace(manifest_of(output), part="RP2040").to_bytes()
    result = casehard.verify(patched(output, tmp_path / "forged.elf", new_manifest=forged))
    assert not result.passed
    assert any("which is not trusted" in finding.message for finding in result.findings)


def test_the_boards_ram_is_off_at_reset(tmp_path):
    result = hardened(firmware(tmp_path, "nop", flash=FLASH), part="STM32F429ZI", ram=[SRAM, SDRAM])[1]
    assert all(map(SRAM.covers, result.verification.memory.protected))


@pytest.mark.parametrize("isolation", ["mpu", "checks"])
def test_a_memory_chip_is_closed_where_it_repeats(isolation, tmp_path, monkeypatch):
    image = firmware(tmp_path, through_pointer(0x6000_0100), flash=FLASH)
    options = {"part": "STM32F429ZI", "spare_ram": [Range(0x6800_0000, 0x6810_0000)], "isolation": isolation}
    result = hardened(image, **options)[1].verification
    assert any(0x6000_0100 in span for span in result.writable)
    assert not any(result.memory.shadow.start + 0x10_0000 in span for span in result.writable)
    monkeypatch.setattr(planner, "devices_beside", beside)
    with pytest.raises(casehard.CasehardError, match=r"0x68100000.* is writable"):
        hardened(image, **options)


def test_a_second_core_keeps_its_shadow_stack_out_of_the_first_cores_ram(tmp_path):
    """Only the Cortex-M7 of an STM32H745 reaches the RAM at 0x20000000."""
    image = firmware(tmp_path, "nop", flash=0x0810_0000, ram=0x1000_0000, size=0x4_8000)
    with pytest.raises(casehard.RefusalError, match="no free RAM"):
        hardened(image, part="STM32H745ZI")
    spare = Range(0x3800_0000, 0x3801_0000)
    assert spare.covers(hardened(image, part="STM32H745ZI", spare_ram=[spare])[1].verification.memory.shadow)


def test_ram_that_option_bytes_assign_holds_no_shadow_stack(tmp_path):
    image = firmware(tmp_path, "nop", flash=FLASH, ram=0x2400_0000, size=0x7_2000)
    memory = hardened(image, part="STM32H7R3Z8")[1].verification.memory
    assert not memory.shadow.overlaps(Range(0x2001_0000, 0x2003_0000))
