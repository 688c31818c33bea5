import bz2
import gzip
import lzma
import random
import struct

import pytest

from casehard.image.files import load, parse
from casehard.image.image import bare_image
from casehard.image.signed import signed_container
from casehard.image.writers import write_image
from casehard.model.errors import InputError
from casehard.parts.architecture import architecture
from corpus.build import build
from tests.image.support import MICROPYTHON, OPENSBI, U_BOOT, second_stage, suffixed
from tests.support import tool

NOISE = random.Random(0).randbytes(8192)
SOURCE = """
.syntax unified; .thumb
.word 0x20002000, reset, first, second, 0, 0, 0, 0, 0, 0, 0, third, 0, 0, fourth, fifth
.irp name, first, second, third, fourth, fifth
.thumb_func; \\name: push {{r4, lr}}; .rept 40; adds r0, #1; .endr; pop {{r4, pc}}
.endr
.thumb_func; reset: push {{r4, lr}}; ldr r0, 1f; .rept 8; {}; .endr; bl first
.align 2; 1: .word 0x0f00e8d0
"""


def assembled(folder, base, instructions="nop"):
    (folder / "a.s").write_text(SOURCE.format(instructions))
    tool("as", "-march=armv8-m.main", folder / "a.s", "-o", folder / "a.o")
    tool("ld", f"-Ttext={base:#x}", "-e0", folder / "a.o", "-o", folder / "a.elf")
    tool("objcopy", "-O", "binary", folder / "a.elf", folder / "a.bin")
    return (folder / "a.bin").read_bytes()


def first_run(path):
    image = load(path)
    return image.read(image.loaded[0].start, image.loaded[0].size)


@pytest.mark.toolchain
@pytest.mark.parametrize("base", [0, 0x100, 0x2_7000, 0x0800_4080, 0x6000_2000])
def test_the_base_is_inferred(tmp_path, base):
    data = assembled(tmp_path, base)
    for image in parse(data, "a.bin"), parse(suffixed(data), "a.dfu", fallback_base=0):
        assert image.loaded[0].start == base
        assert image.assumptions[0].startswith(f"the image loads at {base:#010x}, which is almost certain")
    assert parse(data, "a.bin", raw_base=base).assumptions == ()


@pytest.mark.toolchain
def test_real_images_give_their_base_and_their_core():
    for path, base, arch in (MICROPYTHON, 0, "armv6m"), (build("idioms", "stm32"), 0x0800_0000, "armv7m"):
        image = parse(first_run(path), "a.bin")
        assert (image.loaded[0].start, architecture(image, None)[0]) == (base, arch)


def test_with_little_evidence_the_base_is_called_a_guess():
    data = struct.pack("<16I", 0x2000_1000, *[0x0800_0441] * 15) + bytes(2000)
    assert parse(data, "a.bin").assumptions[0].startswith("the image loads at 0x08000000, which is a guess")


def test_an_rp2040_image_is_known_by_its_second_stage():
    assert parse(second_stage(NOISE[:252]) + bytes(99), "a.bin").loaded[0].start == 0x1000_0000


@pytest.mark.toolchain
@pytest.mark.parametrize(("given", "cause"), [(0, "reset vector, .* outside the code"), (0x4080, "would miss")])
def test_a_wrong_base_is_named(tmp_path, given, cause):
    with pytest.raises(InputError, match=f"probably wrong: .*{cause}.*linked for 0x00004000"):
        parse(assembled(tmp_path, 0x4000), "a.bin", raw_base=given)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    "path", [OPENSBI / "fw_jump.elf", U_BOOT / "qemu_arm/uboot.elf", U_BOOT / "qemu_arm64/uboot.elf"]
)
def test_other_cores_load_where_they_are_told(path):
    data = first_run(path)
    assert parse(data, "a.bin", raw_base=0x1234).loaded[0].start == 0x1234
    assert parse(data, "a.bin", fallback_base=0).assumptions == (
        "the file is a raw image, loaded at address 0 (--base)",
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"code"), "compressed with gzip"),
        (lzma.compress(b"code", preset=0), "compressed with xz"),
        (bz2.compress(b"code"), "compressed with bzip2"),
        (b"\x28\xb5\x2f\xfd....", "compressed with zstd"),
        (b"PK\x03\x04....", "compressed with zip"),
        (NOISE, "probably encrypted or compressed"),
        (bytes(512) + NOISE, "probably encrypted or compressed"),
        (suffixed(NOISE), "probably encrypted or compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("base", [None, 0])
def test_opaque_data_is_named(data, cause, base):
    with pytest.raises(InputError, match=cause):
        parse(data, "a.bin", raw_base=base)


def test_a_masked_image_may_look_random():
    assert parse(NOISE, "a.bin", raw_base=0, is_masked=True).segments[0].data == NOISE


@pytest.mark.toolchain
def test_records_that_hold_no_usable_table_name_the_cause(tmp_path):
    for data, cause in (NOISE, "encrypted"), (assembled(tmp_path, 0x0800_0000), "wrong base address"):
        image = bare_image("", "hex", {0: data})
        with pytest.raises(InputError, match=cause):
            architecture(parse(write_image(image, "hex", image), "a.hex"), None)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("instructions", "arch", "said"),
    [
        ("nop", "armv6m", "ARMv6-M, which is likely"),
        ("movw r0, #1", "armv6m", "ARMv8-M Baseline"),
        ("mla r0, r1, r2, r3", "armv7m", "none needs ARMv8-M"),
        ("it eq; bxeq lr; msr msplim, r0", "armv8m", "almost certain"),
        ("mla r0, r1, r2, r3; lda r0, [r1]", "armv8m", "almost certain"),
    ],
)
def test_the_core_is_inferred(tmp_path, instructions, arch, said):
    found, (assumption,) = architecture(parse(assembled(tmp_path, 0, instructions), "a.bin"), None)
    assert found == arch
    assert said in assumption


def signed(payload, flags=0):
    header = struct.pack("<IIHHIIBBHI", 0x96F3_B83D, 0, 0x200, 0, len(payload), flags, 1, 2, 3, 4)
    return header.ljust(0x200, b"\0") + payload + b"\x07\x69\x04\x00"


@pytest.mark.toolchain
def test_a_signed_image_loads_and_says_how_to_sign_again(tmp_path):
    payload = assembled(tmp_path, 0xC200)
    container = signed_container(parse(signed(payload), "a.bin"))
    assert container.address == 0xC000
    assert f"skip=512 count={len(payload)};" in container.remedy
    assert "--header-size 0x200 --pad-header --version 1.2.3+4" in container.remedy
    with pytest.raises(InputError, match="MCUboot signed container, and encrypted"):
        parse(signed(NOISE, flags=4), "a.bin", raw_base=0)


def test_a_container_is_found_behind_a_bootloader_that_mentions_its_magic():
    bootloader = bytes(64) + signed(b"")[:4] + b"\x11" * 60
    assert signed_container(bare_image("", "hex", {0: bootloader})) is None
    assert signed_container(bare_image("", "hex", {0: bootloader + signed(b"code")})).address == 128


def test_any_vectors_give_a_core_or_an_input_error():
    generator, found = random.Random(0), 0
    for _ in range(150):
        near = generator.choice([0, 0x80, 0x0800_0000, 0xDFFF_FF00])
        words = [generator.choice([0, 1, *[near + generator.randrange(400) | 1] * 9]) for _ in range(15)]
        data = struct.pack("<16I", 0x2000_1000, *words) + generator.randbytes(generator.randrange(400))
        try:
            image = parse(generator.choice([data, signed(data)]), "a.bin")
            architecture(image, None)
        except InputError:
            continue
        found += 1
        assert words[0] - 1 in image.loaded[0]
    assert found > 30
