"""Vector tables as vendors lay them out, and the values that their start-up code writes to VTOR."""

from dataclasses import replace

import pytest

import casehard
from casehard import Range
from casehard.image.files import load
from casehard.isa.thumb.vectors import find_table
from casehard.parts import catalogue
from corpus.boards import run
from tests.support import patched
from tests.support.programs import convert, functions, link

FLASH, ERASED = 0x0800_0000, 0xFFFF_FFFF
RESET, DEFAULT, SERIAL = FLASH + 0x801, FLASH + 0x811, FLASH + 0x821
SYSTEM = [0x2000_8000, RESET, *[DEFAULT] * 14]


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ([*SYSTEM, DEFAULT, ERASED, SERIAL, 0x1234], 19),
        ([*SYSTEM, ERASED, 0, ERASED, SERIAL, ERASED, DEFAULT, ERASED], 22),
        ([*SYSTEM, *[ERASED] * 30, SERIAL, DEFAULT, ERASED], 48),
        ([*SYSTEM, 0x0102_0300, SERIAL, DEFAULT, 0x1234], 19),  # a version number in an unused slot
        ([*SYSTEM[:4], 0xF00D_CAFE, 0x10, 0, 0, 0, 0, 0, SERIAL, 0, 0, SERIAL, SERIAL, 0x1234], 16),
        ([*SYSTEM, 0x1234, SERIAL], 16),  # data that holds a pointer
        ([*SYSTEM, *[ERASED] * 48, RESET, SERIAL], 16),  # padding, and then a header
        ([0x2000_7FFF, *SYSTEM[1:], 0x1234], 16),
    ],
)
def test_a_table_goes_on_behind_a_gap_but_not_into_data(words, count):
    found = find_table(lambda at: [*words, *[0x1234] * 600][(at - FLASH) // 4], [Range(FLASH, FLASH + 0x900)], [])
    assert found == Range(FLASH, FLASH + 4 * count)


def firmware(path, main, *, at=FLASH, sp=0x2000_8000, header="", more="", **bodies):
    """Builds firmware that takes interrupt 5, whose vector lies behind an erased slot, and exits with the number of
    times it did.
    """
    vectors = f"table: .word {sp}, reset; .rept 15; .word fault; .endr; .word -1, 0, 0, 0, serial, fault; {more}\n"
    pend = "ldr r0, =0xe000e100; movs r1, #32; str r1, [r0]; str r1, [r0, #0x100]; dsb; isb"
    leave = "ldr r1, =0x20000000; ldr r0, =0x20026; str r0, [r1]; movs r0, #0x20; bkpt 0xab; b ."
    code = {"reset": f"bl main; {pend}; {leave}", "fault": "b .", "main": main, **bodies}
    code["serial"] = "ldr r0, =0x20000004; ldr r1, [r0]; adds r1, #1; str r1, [r0]; bx lr"
    text = functions(**{name: f"{body}; .ltorg" for name, body in code.items()})
    return link("armv7m", f"{header}\n{vectors}{text}.bss\n.space 64", path, f"-Ttext={at:#x}", "-Tbss=0x20000000")


def hardened(image, status="holds", **options):
    output = image.with_name("out.elf")
    result = casehard.harden(image, output, casehard.Options(on_violation="semihost", **options))
    assert {verdict.status for verdict in result.verification.properties} == {status}
    return output


ISOLATIONS = pytest.mark.parametrize("isolation", ["mpu", "checks"])


@pytest.mark.toolchain
@ISOLATIONS
@pytest.mark.parametrize("sp", [0x2000_8000, 0x2000_7FFF])
def test_an_interrupt_behind_a_gap_is_served(sp, isolation, tmp_path):
    original = firmware(tmp_path / "in.elf", "bx lr", sp=sp)
    raw = convert(original, "binary", tmp_path / "raw.bin")
    assert run(original, "stm32").status == run(hardened(raw, isolation=isolation), "stm32").status == 1


def with_pointer_behind_the_table(folder):
    """The word behind the table, where the vector of interrupt 7 would lie, is an odd address in RAM."""
    return firmware(folder / "in.elf", "bx lr", more=".word 0x20000021")


@pytest.mark.toolchain
@ISOLATIONS
def test_a_constant_that_could_be_a_vector_is_a_condition_unless_the_part_lacks_that_interrupt(isolation, tmp_path):
    output = hardened(with_pointer_behind_the_table(tmp_path), "conditional", isolation=isolation)
    assert all("no interrupt 7," in verdict.conditions[0] for verdict in casehard.verify(output).properties)
    part = replace(catalogue.named("STM32F405RG"), interrupts=7)
    assert {one.status for one in casehard.verify(output, casehard.Options(facts=part)).properties} == {"holds"}


@pytest.mark.toolchain
@ISOLATIONS
def test_the_verifier_reads_the_words_behind_the_table(isolation, tmp_path):
    output = hardened(firmware(tmp_path / "in.elf", "bx lr"), isolation=isolation)
    last_slot = FLASH + 4 * (16 + 31)
    edited = casehard.verify(patched(output, tmp_path / "edited.elf", {last_slot: bytes.fromhex("21000020")}))
    assert not edited.passed
    assert all("no interrupt 31," in verdict.conditions[0] for verdict in edited.properties)


SET_VTOR = "ldr r0, =0xe000ed08; ldr r1, ={}; str r1, [r0]"
# Atmel's start-up code marks a table that lies in RAM.
IF_IN_RAM = "sub r1, #0x20000000; cmp r1, #0x8000; bhs 1f; ldr r1, [r0]; orr r1, #0x20000000; str r1, [r0]; 1:"


@pytest.mark.toolchain
@ISOLATIONS
@pytest.mark.parametrize("main", [f"{SET_VTOR.format('table')}; {IF_IN_RAM} bx lr", f"{SET_VTOR.format(0)}; bx lr"])
def test_a_write_that_keeps_the_table_is_no_obstacle(main, isolation, tmp_path):
    original = firmware(tmp_path / "in.elf", main)
    assert run(original, "stm32").status == run(hardened(original, isolation=isolation), "stm32").status == 1


@pytest.mark.toolchain
def test_a_table_in_ram_at_address_0_is_followed_and_not_taken_for_an_alias(tmp_path):
    copy = "ldr r0, =table; movs r1, #0; 1: ldr r2, [r0, r1]; str r2, [r1]; adds r1, #4; cmp r1, #92; bne 1b"
    original = firmware(tmp_path / "in.elf", f"{copy}; {SET_VTOR.format(0)}; bx lr")
    result = casehard.harden(original, tmp_path / "out.elf", casehard.Options(part="STM32H743ZI"))
    assert any("installs only ordinary functions as handlers" in text for text in result.assumptions)


def behind_a_bootloader(image):
    """Runs an image behind a bootloader that only loads sp and starts the application, 16 KB into flash."""
    application = convert(image, "binary", image.with_suffix(".raw")).read_bytes()
    image.with_suffix(".bin").write_bytes(application[:8].ljust(0x4000, b"\0") + application)
    return run(image, "stm32", seconds=5)


@pytest.mark.toolchain
@ISOLATIONS
def test_stock_start_up_code_may_write_the_base_of_flash_first(isolation, tmp_path):
    main = f"push {{r4, lr}}; bl system_init; {SET_VTOR.format('table')}; pop {{r4, pc}}"
    original = firmware(tmp_path / "in.elf", main, at=FLASH + 0x4000, system_init=f"{SET_VTOR.format(FLASH)}; bx lr")
    output = hardened(original, isolation=isolation)
    assert behind_a_bootloader(original).status == behind_a_bootloader(output).status == 1


@pytest.mark.toolchain
def test_leaving_the_vectors_to_the_bootloader_is_not_taken_for_that(tmp_path):
    original = firmware(tmp_path / "in.elf", f"{SET_VTOR.format(FLASH)}; bx lr", at=FLASH + 0x4000)
    with pytest.raises(casehard.RefusalError, match="another image"):
        hardened(original)


def imx_image(folder, entry, signature=0):
    settings = '.ascii "FCFB"; .org 0x1000, 0xff'
    ivt = f"ivt: .word 0x412000d1, {entry}, 0, 0, ivt + 32, ivt, {signature}, 0, 0x60000000, 0x400000, 0"
    elf = firmware(folder / "in.elf", "bx lr", at=0x6000_0000, header=f"{settings}; {ivt}; .org 0x2000, 0xff")
    return convert(elf, "binary", folder / "in.bin")


@pytest.mark.toolchain
@pytest.mark.parametrize("reclaim", [True, False])
@pytest.mark.parametrize("entry", ["table", "reset"])
def test_a_raw_imx_rt_image_is_entered_through_its_boot_header(entry, reclaim, tmp_path):
    source = imx_image(tmp_path, entry)
    status = "holds" if reclaim else "conditional"  # the old code stays behind the short table
    before, after = load(source), load(hardened(source, status, reclaim=reclaim))
    assert casehard.inspect(source).vector_table == Range(0x6000_2000, 0x6000_2000 + 4 * 23)
    assert after.number(0x6000_1004) == (0x6000_2000 if entry == "table" else after.number(0x6000_2004))
    assert after.read(0x6000_0000, 0x1004) == before.read(0x6000_0000, 0x1004)


@pytest.mark.toolchain
def test_a_signed_imx_rt_image_is_refused(tmp_path):
    with pytest.raises(casehard.RefusalError, match="signed"):
        hardened(imx_image(tmp_path, "table", signature=0x6000_3000))


@pytest.mark.toolchain
def test_a_bootloader_and_its_application_in_one_file_are_refused_as_that(tmp_path):
    parts = [firmware(tmp_path / f"{at}.elf", "bx lr", at=at) for at in (FLASH, FLASH + 0x4000)]
    joined = tmp_path / "joined.hex"
    joined.write_text("".join(convert(part, "ihex", part.with_suffix(".hex")).read_text() for part in parts))
    with pytest.raises(casehard.RefusalError, match="several images") as refused:
        hardened(joined)
    assert refused.value.address == FLASH + 0x4000
