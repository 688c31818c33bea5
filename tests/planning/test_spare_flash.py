"""Added code stays inside the flash, and off whatever else lies there."""

import pytest

import casehard
from casehard import Options, Range
from casehard.image.files import load
from casehard.parts import catalogue
from casehard.planning.spare_flash import least_flash
from tests.support.habits import FLASH, assert_same, firmware
from tests.support.programs import functions, link

KIB = 1024
PLAIN = "static volatile int n; OPAQUE static int step(void) { return ++n; } int main(void) { return step() + step(); }"
ENDS_BEFORE_8K = "__attribute__((used)) static const char table[7800] = {1}; int main(void) { return %s; }"
QUICK = {"boot_test": False}


def _harden(image, **options):
    casehard.harden(image, output := image.with_name("out.elf"), Options(**options))
    return output


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("flash", "use"),
    [(0, "first_word(0x2000)"), (0, "WORD(0x2004)"), (FLASH, "first_word(0x08002124)")],
    ids=["passed", "fixed", "unaligned"],
)
def test_a_neighbour_that_the_code_reads_is_not_overwritten(flash, use, tmp_path):
    reader = "OPAQUE static int first_word(uint32_t image) { return WORD(image); }"
    image = firmware(tmp_path, reader + ENDS_BEFORE_8K % use, flash=flash)
    with pytest.raises(
        casehard.RefusalError, match=rf"\d+ more bytes of flash.*ends at {flash + 0x2000:#010x}, as .*code"
    ):
        _harden(image, **QUICK)


@pytest.mark.toolchain
def test_a_number_that_is_no_address_is_no_neighbour(tmp_path):
    image = firmware(tmp_path, ENDS_BEFORE_8K % "(WORD(0x40000000) & 0x2000) + (WORD(0x40000004) = 0x2000)", flash=0)
    assert load(_harden(image, **QUICK)).loaded[-1].end > 0x2000


@pytest.mark.toolchain
def test_added_code_stays_in_the_images_region_of_a_linker_script(tmp_path):
    image, script = firmware(tmp_path, ENDS_BEFORE_8K % "0"), tmp_path / "map.ld"
    regions = (
        "FLASH (rx) : o = 0x08000000, l = 8K SETTINGS (r) : o = 0x08002000, l = 56K RAM (rw) : o = 0x20000000, l = 128K"
    )
    script.write_text(f"MEMORY {{ {regions} }}")
    with pytest.raises(casehard.RefusalError, match="region in the linker script"):
        _harden(image, linker_script=script, **QUICK)


@pytest.mark.toolchain
def test_with_no_part_flash_ends_where_the_smallest_would(tmp_path):
    image = firmware(
        tmp_path, "__attribute__((used)) static const char table[16000] = {1}; int main(void) { return 0; }", ram="4K"
    )
    with pytest.raises(casehard.RefusalError, match=r"(?s)ends at 0x08004000.*--part") as refused:
        _harden(image, **QUICK)
    assert refused.value.setting is None
    assert_same(tmp_path, _harden(image, part="STM32F405RG"))


def test_hardly_a_part_has_less_flash_than_is_assumed():
    parts = [part for part in map(catalogue.named, catalogue.names()[::5]) if part.flash and part.ram]
    sizes = [(sum(span.size for span in part.flash), max(span.size for span in part.ram)) for part in parts]
    assert sum(flash < least_flash(KIB, ram) for flash, ram in sizes) < len(sizes) // 100


@pytest.mark.toolchain
def test_erased_flash_inside_a_dump_is_spare_and_what_follows_it_is_kept(tmp_path):
    dump = firmware(tmp_path, PLAIN, ".bin")
    dump.write_bytes(dump.read_bytes().ljust(63 * KIB, b"\xff") + b"settings".ljust(KIB, b"\xff"))
    output = _harden(dump, base=FLASH)
    assert load(output).loaded == [Range(FLASH, FLASH + 64 * KIB)]
    assert load(output).read(FLASH + 63 * KIB, 8) == b"settings"
    assert_same(tmp_path, output)


@pytest.mark.toolchain
def test_an_array_of_those_bytes_is_not(tmp_path):
    white = "__attribute__((used)) static const uint8_t picture[5001] = {[0 ... 4999] = 0xff, 1};"
    image = firmware(tmp_path, white + "int main(void) { return picture[4000]; }", ".bin")
    assert b"\xff" * 5000 in load(_harden(image, base=FLASH, **QUICK)).read(FLASH, 8 * KIB)


@pytest.mark.toolchain
def test_flash_may_lie_above_ram(tmp_path):
    """As on a PSoC 6."""
    code = functions(reset="bl main; b .", fault="b .", main="push {r4, lr}; pop {r4, pc}")
    vectors = ".word 0x08010000, reset, fault, fault\n.space 48\n"
    raw = tmp_path / "in.bin"
    raw.write_bytes(
        load(link("armv7m", vectors + code, tmp_path / "in.elf", "-Ttext=0x10000000")).read(0x1000_0000, KIB)
    )
    output = _harden(raw, base=0x1000_0000, ram=[Range(0x0800_0000, 0x0801_0000)])
    assert casehard.verify(output).passed
    assert casehard.inspect(raw, Options(base=0x1000_0000)).obstacles


@pytest.mark.toolchain
def test_code_that_reads_on_past_its_table_finds_erased_flash_there(tmp_path):
    source = """
    static const uint32_t table[4] = {1};
    static const uint32_t *volatile start_of = table;
    int main(void) { uint32_t sum = 0; for (int i = 0; i < 64; i++) sum += WORD(start_of + i); return sum; }
    """
    image = firmware(tmp_path, source)
    end = load(image).loaded[-1].end
    assert load(_harden(image)).read(end, 200) == b""
