"""A kernel that switches tasks without an exception is refused as that."""

import pytest

import casehard
from tests.support.programs import cortex_m

pytestmark = pytest.mark.toolchain

SAVE = "push {r0-r7, lr}; ldr r2, =0x20000000; mov r3, sp; str r3, [r2]; ldr r3, [r2, #4]; mov sp, r3"


@pytest.mark.parametrize("resume", ["pop {r0-r7, pc}", "pop {r0-r7, lr}; bx lr"])
def test_the_refusal_names_the_switch_and_offers_no_policy(resume, tmp_path):
    main = "push {r4, lr}; bl switch; pop {r4, pc}"
    image = cortex_m(
        tmp_path / "in.elf", main=main, switch=f"mrs r0, primask; push {{r0}}; {SAVE}; pop {{r0}}; {resume}"
    )
    with pytest.raises(casehard.RefusalError, match="switches tasks in thread code") as refused:
        casehard.harden(image, tmp_path / "out.elf")
    assert "unhardened" not in str(refused.value)


@pytest.mark.parametrize(
    "start", ["ldr sp, [r3]; ldr pc, [r3, #4]", "ldm r3, {r1, r2}; msr msp, r1; pop {r4, lr}; bx r2"]
)
def test_a_bootloader_that_starts_its_application_is_told_from_that(start, tmp_path):
    main = f"push {{r4, lr}}; cbz r0, 1f; ldr r3, =0x08004000; {start}; 1: pop {{r4, pc}}"
    with pytest.raises(casehard.RefusalError, match=r"(?s)starts another image.*unhardened"):
        casehard.harden(cortex_m(tmp_path / "in.elf", main=main), tmp_path / "out.elf")
