"""How a part meets an image: its variant, its mirrors, and what contradicts it."""

import pytest

import casehard
from casehard import Options, Range
from casehard.pipelines.common import open_subject
from tests.support import casehard_command
from tests.support.parts import firmware, hardened, policy_file
from tests.support.programs import convert

STM32 = {"flash": 0x0800_0000}


def fitted(image, **options):
    return open_subject(image, Options(**options)).options


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("layout", "words", "shown"),
    [
        (STM32, ["--part", "nRF52840"], "loads 0x08000000"),
        ({}, ["--part", "STM32F405RG"], "loads 0x00000000"),
        (STM32 | {"size": 0x8000}, ["--part", "STM32F103C8"], "stack starts at 0x20008000"),
        (STM32 | {"more": ".space 0x10000"}, ["--part", "STM32F103C8"], "loads 0x08010000"),
        (STM32, ["--part", "STM32F030RC"], "the code at 0x08000000 is for armv7m"),
        (STM32, ["--part", "STM32F103C8", "--ram", "0x20000000:64K"], "0x20005000:0xb000 is given as RAM"),
        (STM32, ["--part", "STM32F103C8", "--spare-flash", "0x08010000:4K"], "0x08010000:0x1000 is given as flash"),
        (STM32, ["--part", "STM32F103C8", "--isolation", "mpu"], "STM32F103C8 has no MPU"),
        (STM32, ["--ram", "0x20000000:0x20020000"], "meant as the end? Then write 0x20000000:0x20000"),
    ],
)
def test_what_contradicts_the_part_is_bad_input(layout, words, shown, tmp_path):
    done = casehard_command("harden", firmware(tmp_path, "nop", **layout), "-o", tmp_path / "out.elf", *words)
    assert (done.exit_code, shown in done.stderr) == (2, True), done.stderr


@pytest.mark.toolchain
def test_flash_ram_and_a_linker_script_narrow_the_part(tmp_path):
    image, script = firmware(tmp_path, "nop", **STM32), tmp_path / "board.ld"
    ram = [Range(0x2000_0000, 0x2000_8000)]
    options = fitted(image, part="STM32F405RG", ram=ram)
    assert (options.flash, options.ram, options.arch) == ((Range(0x0800_0000, 0x0810_0000),), ram, "armv7em")
    script.write_text("MEMORY { FLASH (rx) : ORIGIN = 0x8000000, LENGTH = 16K\nRAM (rw) : o = 0x20000000, l = 16K }")
    memory = hardened(image, part="STM32F405RG", linker_script=script)[1].verification.memory
    assert (memory.flash, memory.ram) == ((Range(0x0800_0000, 0x0800_4000),), (Range(0x2000_0000, 0x2000_4000),))


@pytest.mark.toolchain
@pytest.mark.parametrize(("size", "name"), [(0x8000, "nRF52832_xxAB"), (0x1_0000, "nRF52832_xxAA")])
def test_a_short_name_stands_for_the_smallest_variant_that_fits(size, name, tmp_path):
    subject = open_subject(firmware(tmp_path, "nop", size=size), Options(part="nrf52832"))
    assert subject.options.part == name
    assert any("the smallest nrf52832" in text for text in subject.assumptions)


@pytest.mark.toolchain
def test_configuration_words_are_no_contradiction(tmp_path):
    more, place = '.section .uicr, "a"\n.word 5', ["--section-start=.uicr=0x10001014"]
    assert (
        Range(0x1000_1014, 0x1000_1018)
        in fitted(firmware(tmp_path, "nop", more=more, options=place), part="nRF52840").flash
    )


@pytest.mark.toolchain
@pytest.mark.parametrize("kind", ["elf", "binary"])
def test_firmware_may_live_in_a_mirror(kind, tmp_path):
    image = firmware(tmp_path, "nop", flash=0x8_0000, ram=0x2007_0000, size=0x1_8000)
    image = image if kind == "elf" else convert(image, kind, tmp_path / "in.bin")
    output, result = hardened(image, part="ATSAM3X8E", base=0x8_0000)
    assert result.verification.memory.ram == (Range(0x2007_0000, 0x2008_8000),)
    assert casehard.verify(output, Options(part="ATSAM3X8E")).passed


@pytest.mark.toolchain
def test_the_bank_that_holds_an_lpc43xx_image_is_no_ram(tmp_path):
    options = fitted(firmware(tmp_path, "nop", ram=0x1008_0000), part="LPC4330")
    assert options.flash == (Range(0, 0x2_0000),)
    assert [span.start for span in options.ram] == [0x1008_0000, 0x2000_0000]


@pytest.mark.toolchain
def test_external_flash_is_taken_to_be_small(tmp_path):
    subject = open_subject(firmware(tmp_path, "nop", flash=0x6000_2000), Options(part="MIMXRT1062"))
    assert subject.options.flash == (Range(0x6000_0000, 0x6004_0000),)
    assert any("at least 256 KB of flash" in text for text in subject.assumptions)


@pytest.mark.toolchain
def test_a_part_of_an_unknown_family_gets_only_the_bank_in_use(tmp_path):
    result = hardened(firmware(tmp_path, "nop"), part="MCXN947")[1]
    assert [span.start for span in result.verification.memory.ram] == [0x2000_0000]
    assert any("no MPU that casehard knows of" in note for note in result.notes)


@pytest.mark.toolchain
def test_a_policy_describes_a_part_or_changes_one(tmp_path):
    image = firmware(tmp_path, "nop", **STM32)
    whole = policy_file(tmp_path, '[part]\narch = "armv7m"\nflash = ["0x08000000:32K"]\nram = ["0x20000000:24K"]')
    assert hardened(image, whole)[1].verification.memory.ram == (Range(0x2000_0000, 0x2000_6000),)
    more = policy_file(tmp_path, '[target]\npart = "STM32F103C8"\n[part]\nflash = ["0x08000000:128K"]')
    assert hardened(image, more)[1].verification.memory.flash == (Range(0x0800_0000, 0x0802_0000),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[part]\narch = "armv7m"', "part.flash: missing"),
        ('[target]\npart = "RP2040"\n[part]\nmirrors = ["0:4K"]', "is not ORIGIN:LENGTH=ADDRESS"),
        ('[target]\npart = "RP2040"\n[part]\ndevices = ["0x20000000:4K"]', "both memory and a device"),
    ],
)
def test_a_description_that_cannot_be_right_is_bad_input(text, words, sample):
    with pytest.raises(casehard.InputError, match=words):
        casehard.inspect(sample, policy=policy_file(sample.parent, text))
