"""Functions that start-up copies to RAM run from flash once they are hardened."""

from dataclasses import replace

import pytest

import casehard
from casehard.image.elf import SHF_EXECINSTR
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from corpus.boards import run
from corpus.build import build
from tests.support import assert_runs_the_same
from tests.support.programs import convert, cortex_m

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize(("compiler", "flags"), [("gcc", "-O2"), ("gcc", "-O0"), ("clang", "-Os")])
def test_they_harden_with_no_options(compiler, flags, tmp_path):
    original, output = build("ram_code", "stm32", compiler, flags), tmp_path / "out.elf"
    result = casehard.harden(original, output)
    assert any("copies to RAM" in text for text in result.assumptions)
    assert_runs_the_same(original, output, "stm32")
    assert (run(original, "stm32", "return").status, run(output, "stm32", "return").status) == (66, 0)


def test_their_section_need_not_be_marked_as_code(tmp_path):
    original, output = build("ram_code", "stm32"), tmp_path / "out.elf"
    image = load(original)
    plain = tuple(
        replace(old, flags=old.flags & ~SHF_EXECINSTR) if old.name == ".data" else old for old in image.sections
    )
    assert plain != image.sections
    (tmp_path / "in.elf").write_bytes(write_elf(replace(image, sections=plain)))
    casehard.harden(tmp_path / "in.elf", output)
    assert_runs_the_same(original, output, "stm32")


@pytest.mark.parametrize("is_copied", [True, False])
def test_one_that_makes_the_flash_unreadable_is_refused(is_copied, tmp_path):
    """It gives a SAM's flash controller a command, and waits. In flash, the original would not have worked either."""
    copy = "ldr r0, =command; subs r0, #1; ldr r1, =0x20000000; ldm r0, {r2-r5}; stm r1, {r2-r5}"
    call = f"ldr r0, =0x400e0800; movs r1, #14; ldr r3, ={'0x20000001' if is_copied else 'command'}; blx r3; b ."
    command = "orr r1, #0x5a000000; str r1, [r0, #4]; 1: ldr r1, [r0, #8]; lsls r1, #31; bpl 1b; bx lr; nop"
    image = convert(cortex_m(tmp_path / "in.elf", command=command, main=f"{copy}; {call}"), "ihex", tmp_path / "in.hex")
    reasons = [obstacle.reason for obstacle in casehard.inspect(image).obstacles]
    assert any("makes the flash unreadable" in reason for reason in reasons) == is_copied
