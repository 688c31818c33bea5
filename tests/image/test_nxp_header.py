"""Images that an NXP boot ROM would reject, or copy in part, once they have changed."""

import struct

import pytest

import casehard
from tests.support import patched
from tests.support.parts import firmware, hardened
from tests.support.programs import convert

pytestmark = pytest.mark.toolchain

LPC540, LPC54 = 0xEDDC_94BD, 0xEDDC_9494


def with_header(folder, words, block_type=0):
    image = firmware(folder, "nop", more=f".org 0x160\n.word 0xfeeda5a5, {block_type}, 0, 0x170")
    return patched(image, folder / "header.elf", {0x20: struct.pack("<3I", *words)})


@pytest.mark.parametrize(
    ("words", "block_type", "cause"),
    [
        ((0x170, 5, 0x1234_5678), 0, "checks its CRC"),
        ((0x170, 0x4004, 0x160), 0, "checks its signature"),
        ((0xFFFF_FFFF, LPC540, 0x160), 2, "checks its CRC"),
        ((0xFFFF_FFFF, LPC540, 0x160), 1, "copies only its old length"),
        ((0, LPC54, 0x160), 0, "checks its CRC"),
    ],
)
def test_a_header_that_the_rom_checks_is_refused(words, block_type, cause, tmp_path):
    with pytest.raises(casehard.RefusalError, match=f"NXP boot header.*{cause}"):
        hardened(with_header(tmp_path, words, block_type), boot_test=False)


@pytest.mark.parametrize(
    ("words", "block_type"),
    [((0x170, 0x4000, 0), 0), ((0x45, 0x45, 0x45), 0), ((0xFFFF_FFFF, LPC540, 0x160), 3), ((0, LPC54, 0x160), 3)],
)
def test_a_plain_image_hardens(words, block_type, tmp_path):
    assert hardened(with_header(tmp_path, words, block_type), boot_test=False)[1].verification.passed


def test_an_imx_rt_image_that_is_copied_to_ram_is_refused(tmp_path):
    code = convert(firmware(tmp_path, "nop", flash=0x2000), "binary", tmp_path / "code.bin").read_bytes()
    header = struct.pack("<8I", 0x4120_00D1, 0x2000, 0, 0, 0x1020, 0x1000, 0, 0)
    image = tmp_path / "in.bin"
    image.write_bytes(
        bytes(0x1000) + (header + struct.pack("<3I", 0, 0x2000 + len(code), 0)).ljust(0x1000, b"\0") + code
    )
    with pytest.raises(casehard.RefusalError, match="copies only its old length"):
        hardened(image, boot_test=False)
