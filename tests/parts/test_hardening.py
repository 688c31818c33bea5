"""What a part's facts change in the passes and in the verifier."""

import pytest

import casehard
from casehard import Options, Range, Status
from casehard.image.files import load
from casehard.model.ranges import covered
from tests.support import VIOLATION, manifest_of
from tests.support.parts import firmware, hardened, policy_file, status, through_pointer
from tests.support.programs import convert, functions, link

pytestmark = pytest.mark.toolchain

STM32 = {"flash": 0x0800_0000}
NO_MPU = "stm32vldiscovery", "-global", "cortex-m3-arm-cpu.has-mpu=false"
OWNS_MPU = "ldr r0, =0xe000ed94; movs r1, #0; str r1, [r0]"
# QEMU's MPS2 boards show their RAM twice.
MPS2 = '[part]\narch = "armv7m"\nflash = ["0:1M"]\nram = ["0x20000000:16K"]\nregions = 8\n'
MIRRORED = MPS2 + 'mirrors = ["0x20400000:4M=0x20000000"]'
ISOLATIONS = pytest.mark.parametrize("isolation", ["mpu", "checks"])


@pytest.mark.parametrize(
    ("part", "layout", "main", "isolation", "note"),
    [
        (None, STM32, "nop", "checks", "with --part, one that has an MPU needs none"),
        ("STM32F405RG", STM32, "nop", "mpu", ""),
        ("STM32F103C8", STM32, "nop", "checks", "STM32F103C8 has no MPU"),
        ("STM32F405RG", STM32, OWNS_MPU, "checks", "the firmware sets up the MPU itself"),
        ("MIMXRT1062", {"flash": 0x6000_2000}, "nop", "checks", "closes peripherals at 0x40000000"),
        ("STM32H743", STM32, "nop", "mpu", ""),
    ],
)
def test_the_default_isolation_needs_nothing_that_the_part_may_lack(part, layout, main, isolation, note, tmp_path):
    output, result = hardened(firmware(tmp_path, main, **layout), part=part)
    assert manifest_of(output).isolation == isolation
    assert note in "\n".join(result.notes)
    assert ("inline checks" in "\n".join(result.notes)) == (isolation == "checks")


def test_checks_take_over_where_the_plan_does_not_fit_the_regions(tmp_path):
    policy = policy_file(tmp_path, MPS2.replace("regions = 8", "regions = 2"))
    output, result = hardened(firmware(tmp_path, through_pointer("variable + 4")), policy)
    assert "more than the MPU's 2 regions" in "\n".join(result.notes)
    assert status(output, "mps2-an385") == 7


def test_five_banks_harden_with_no_part(tmp_path):
    banks = casehard.find_parts("STM32H743ZI").parts[0].ram[:5]
    writable = hardened(firmware(tmp_path, "nop", **STM32), ram=banks)[1].verification.writable
    assert covered(Range(0x3000_0000, 0x3004_0000), writable)


def test_a_part_with_no_mpu_runs_the_default_and_acts_on_a_forced_one(tmp_path):
    image, output = firmware(tmp_path, through_pointer("variable + 4"), size=0x2000, **STM32), tmp_path / "out.elf"
    casehard.harden(image, output)
    assert status(output, *NO_MPU) == 7
    casehard.harden(image, output, Options(isolation="mpu", on_violation="reset"))
    assert status(output, *NO_MPU) == 0  # QEMU ends at the reset
    findings = casehard.verify(output, Options(part="STM32F100RB")).findings
    assert ["STM32F100RB has 0" in finding.message for finding in findings] == [True]


def test_a_hex_file_that_uses_nothing_new_runs_on_a_cortex_m33(tmp_path):
    main = f"{through_pointer('variable + 4')}; {'add.w r3, r3, #1; ' * 8}nop"
    image = convert(firmware(tmp_path, main, flash=0x1000_0000, ram=0x3800_0000), "ihex", tmp_path / "in.hex")
    assert status(hardened(image)[0], "mps2-an505") == 7


@ISOLATIONS
def test_a_mirror_is_open_but_for_the_protected_memory(isolation, tmp_path):
    policy = policy_file(tmp_path, MIRRORED)
    output, result = hardened(firmware(tmp_path, through_pointer("variable + 0x400004")), policy, isolation=isolation)
    assert status(output, "mps2-an385") == 7
    attack = firmware(tmp_path, f"ldr r3, =0x300000; {through_pointer(0x2040_0010)}; ldr r3, [r3]; str r2, [r3]")
    output, result = hardened(attack, policy, isolation=isolation, boot_test=False)
    for target, expected in ((0x2040_0020, 7), (result.verification.memory.shadow.start + 0x40_0000, VIOLATION)):
        aimed = "-device", f"loader,addr=0x300000,data={target:#x},data-len=4"
        assert status(output, "mps2-an385", *aimed) == expected


@ISOLATIONS
def test_the_verifier_finds_a_mirror_that_the_image_leaves_open(isolation, tmp_path):
    devices = [Range(0x2040_0000, 0x2040_4000)]
    output, _ = hardened(firmware(tmp_path, "nop"), devices=devices, isolation=isolation)
    assert casehard.verify(output).passed
    messages = [finding.message for finding in casehard.verify(output, policy=policy_file(tmp_path, MIRRORED)).findings]
    assert any("mirror of protected memory" in message for message in messages)
    assert not casehard.verify(output, policy=policy_file(tmp_path, MPS2)).passed


@ISOLATIONS
@pytest.mark.parametrize("how", ["part", "device", "seen"])
def test_a_device_outside_the_usual_window_is_writable(how, isolation, tmp_path):
    """QEMU's Cortex-M7 board has RAM at 0x60000000."""
    main = (
        "ldr r1, =0x60000100; movs r2, #7; str r2, [r1]; ldr r0, [r1]"
        if how == "seen"
        else through_pointer(0x6000_0100)
    )
    policy = policy_file(tmp_path, MPS2 + 'devices = ["0x60000000:2048M"]') if how == "part" else None
    devices = [Range(0x6000_0000, 0x6000_1000)] if how == "device" else []
    output, _ = hardened(firmware(tmp_path, main), policy, devices=devices, isolation=isolation)
    assert status(output, "mps2-an500") == 7


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("part", "layout", "register"),
    [
        ("LPC1768", {"ram": 0x1000_0000}, 0x2009_C018),
        ("STM32F446RE", STM32, 0xA000_1000),
        ("STM32F446RE", STM32, 0xD000_0014),
        ("MK64FN1M0", {"ram": 0x1FFF_F000}, 0xA000_2200),
    ],
)
def test_vendors_devices_are_writable_with_and_without_the_part(part, layout, register, named, tmp_path):
    options = Options(part=part if named else None)
    output, result = hardened(firmware(tmp_path, through_pointer(register), **layout), part=options.part)
    assert covered(Range(register, register + 4), result.verification.writable)
    assert not covered(Range(register, register + 4), result.verification.memory.ram)
    assert casehard.verify(output, options).passed


def test_a_small_negative_offset_is_no_device(tmp_path):
    main = "ldr r0, =variable + 8; str r0, [r0]; ldr r0, [r0]; ldr r1, =-4; str r0, [r1, r0]; movs r0, #0"
    assert hardened(firmware(tmp_path, main))[1].verification.memory.devices == ()


def test_start_up_may_program_the_uicr(tmp_path):
    output, result = hardened(firmware(tmp_path, "ldr r1, =0x10001200; str r0, [r1]"), part="nRF52840")
    assert Range(0x1000_1000, 0x1000_2000) in result.verification.writable
    assert casehard.verify(output, Options(part="nRF52840")).passed


def test_a_rom_is_trusted_only_where_the_image_calls_it(tmp_path):
    policy = policy_file(tmp_path, MPS2 + 'rom = ["0x300000:4K"]')
    rom = link(
        "armv7m", ".word entry\n" + functions(entry="movs r0, #9; bx lr"), tmp_path / "rom.elf", "-Ttext=0x300000"
    )
    output, result = hardened(firmware(tmp_path, "ldr r1, =0x300000; ldr r1, [r1]; blx r1"), policy)
    assert all("0x00300000:0x1000 (the part's ROM)" in found.conditions[0] for found in result.verification.properties)
    assert status(output, "mps2-an385", "-device", f"loader,file={rom}") == 9
    assert not casehard.verify(output, policy=policy_file(tmp_path, MPS2)).passed
    result = hardened(firmware(tmp_path, "nop"), policy_file(tmp_path, MPS2 + 'rom = ["0x300000:4K"]'))[1]
    assert {verdict.status for verdict in result.verification.properties} == {Status.HOLDS}


def test_a_rom_entry_in_a_variable_needs_no_policy_and_only_a_named_part_is_believed(tmp_path):
    main = "ldr r0, =variable; ldr r1, =0x1fff1ff1; str r1, [r0]; ldr r1, [r0]; blx r1"
    output, result = hardened(firmware(tmp_path, main, ram=0x1000_0000), part="LPC1768")
    assert {verdict.status for verdict in result.verification.properties} == {Status.CONDITIONAL}
    assert any("the part is LPC1768" in text for text in casehard.verify(output).assumptions)
    assert casehard.verify(output).passed
    assert not casehard.check(output, "hardened").passed


def test_a_pointer_in_kinetis_ram_is_no_table_in_rom(tmp_path):
    main = "ldr r0, =variable; ldr r1, =hook; str r1, [r0]; ldr r1, [r0]; blx r1"
    image = firmware(tmp_path, main, ram=0x1FFF_0000, size=0x4_0000, more=functions(hook="bx lr"))
    image = convert(image, "ihex", tmp_path / "in.hex")
    for options in (Options(part="MK64FN1M0"), Options(ram=[Range(0x1FFF_0000, 0x2003_0000)])):
        result = casehard.harden(image, tmp_path / "out.elf", options)
        assert {verdict.status for verdict in result.verification.properties} == {Status.HOLDS}


@pytest.mark.parametrize("part", [None, "CY8C6247BZI-D54"])
def test_a_raw_image_with_ram_below_flash_hardens(part, tmp_path):
    image = firmware(tmp_path, "nop", flash=0x1000_0000, ram=0x0800_0000)
    result = hardened(convert(image, "binary", tmp_path / "in.bin"), part=part, base=0x1000_0000)[1]
    assert 0x0800_0000 in result.verification.memory.ram[0]


def test_the_words_that_a_boot_rom_reads_stay(tmp_path):
    image = firmware(
        tmp_path, f"{through_pointer('variable + 4')}; .rept 400; adds r3, r3, #1; .endr; nop", ram=0x1000_0000
    )
    before, after = (load(path) for path in (image, hardened(image, part="LPC1768")[0]))
    assert before.read(0x2FC, 4) == after.read(0x2FC, 4)
    assert before.read(0x100, 0x200) != after.read(0x100, 0x200)
    short = load(hardened(firmware(tmp_path, "nop", ram=0x1000_0000), part="LPC1768")[0])
    assert short.loaded[-1].end > 0x300
    assert short.read(0x2FC, 4) in (b"", b"\xff" * 4)


TWO_CORES = MPS2 + 'other-cores = ["armv7m"]\ncore-start = ["0x40020000:4"]\nrom = ["0x300000:4K"]'


def test_start_up_may_park_another_core_in_the_rom(tmp_path):
    park = "ldr r0, =0x300000; ldr r1, =0xe000ed08; str r0, [r1]; ldm r0!, {r1, r2}; msr msp, r1; bx r2"
    start = functions(start=f"ldr r0, =variable; ldr r0, [r0]; cmp r0, #0; beq reset; {park}; .ltorg")
    image = firmware(tmp_path, "movs r0, #7", more=start, first="start")
    output, result = hardened(image, policy_file(tmp_path, TWO_CORES))
    assert "sends another core back to the boot ROM" in "\n".join(result.notes)
    assert status(output, "mps2-an385") == 7


def test_firmware_that_starts_another_core_keeps_only_cfi(tmp_path):
    image, policy = firmware(tmp_path, "ldr r1, =0x40020000; str r0, [r1]"), policy_file(tmp_path, TWO_CORES)
    with pytest.raises(casehard.RefusalError, match="starts another core"):
        hardened(image, policy)
    assert hardened(image, policy, passes=["cfi"])[1].verification.passed


@pytest.mark.parametrize(
    "writes",
    ["ldr r1, =0x47804801; str r1, [r0]", "ldr r1, =0x4b00; strh r1, [r0]; ldr r1, =0x4718; strh r1, [r0, #2]"],
)
def test_a_trampoline_that_is_written_to_ram_is_refused(writes, tmp_path):
    with pytest.raises(casehard.RefusalError, match="writes instructions to RAM"):
        hardened(firmware(tmp_path, f"ldr r0, =variable; {writes}"))
