from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import casehard
from casehard import Options, Range
from casehard.image.elf import SHF_ALLOC, SHT_NOBITS
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.image.image import Section
from casehard.isa.layout import word
from casehard.isa.thumb import mpu, system
from casehard.model.ranges import merged, without
from casehard.planning.thumb.mpu_plan import plan_mpu
from corpus.build import build
from tests.support import assert_runs_the_same, patched

_RAM = 0x2000_0000


@given(st.sampled_from(["armv7m", "armv8m"]), st.integers(64, 4096), st.integers(0, 15), st.integers(1, 100))
def test_the_regions_open_exactly_the_planned_memory(arch, size, start, private_size):
    ram = Range(_RAM + 32 * start, _RAM + 256 * size)
    guard = Range(ram.end - 2048, ram.end - 1792)
    private = Range(guard.start - 32 * private_size, guard.start)
    plan = plan_mpu(arch, [ram], guard, private, bit_band=arch == "armv7m")
    decode = mpu.decode_v8 if arch == "armv8m" else mpu.decode_v7
    regions = [decode(*registers) for registers in plan.regions]
    aliases = without([system.bit_band_alias(ram)], [system.bit_band_alias(private)]) if arch == "armv7m" else []
    expected = merged([*without([ram], [guard, private]), *aliases, system.PERIPHERALS])
    assert mpu.effective(regions, mpu.Permission.ANYONE) == expected == list(plan.writable)
    assert mpu.effective(regions, mpu.Permission.READ_ONLY) == [guard]


@pytest.mark.toolchain
def test_with_no_options_the_report_says_what_was_assumed(tmp_path):
    original = build("drivers", "stm32")
    result = casehard.harden(original, tmp_path / "out.elf")
    memory, assumed = result.verification.memory, "\n".join(result.assumptions)
    assert memory.ram == (Range(_RAM, _RAM + 0x2_0000),)
    assert memory.records.end <= memory.shadow.start < memory.shadow.end <= memory.guard.start
    for words in ("--spare-flash", "RAM is 0x20000000:0x20000", "--stack", "the heap stays below"):
        assert words in assumed
    assert "an MPU" in "\n".join(result.notes)
    assert_runs_the_same(original, tmp_path / "out.elf", "stm32")


def _with_reserves(sample, **spans):
    """Returns the sample, with unloaded sections added and its first sp at the end of `stack`."""
    image = load(sample)
    added = [Section(f".{name}", SHT_NOBITS, SHF_ALLOC, span.start, span.size) for name, span in spans.items()]
    kept = [section for section in image.sections if "heap" not in section.name]
    sample.write_bytes(write_elf(replace(image, sections=(*kept, *added))))
    return patched(sample, sample, {0x0800_0000: word(spans["stack"].end)})


def test_a_heap_section_keeps_its_room(sample):
    image = _with_reserves(sample, heap=Range(_RAM + 0x110, _RAM + 0x4110), stack=Range(_RAM + 0x4110, _RAM + 0x6110))
    with pytest.raises(casehard.RefusalError, match="no free RAM"):
        casehard.harden(image, sample.with_name("out.elf"))
    result = casehard.harden(image, sample.with_name("out.elf"), Options(ram=[Range(_RAM, _RAM + 0x2_0000)]))
    assert result.verification.memory.records.start > _RAM + 0x6110


def test_ram_is_not_guessed_where_the_heap_lies_above_the_stack(sample):
    image = _with_reserves(sample, stack=Range(_RAM + 0x110, _RAM + 0x2110))
    with pytest.raises(casehard.RefusalError, match="where RAM ends"):
        casehard.harden(image, sample.with_name("out.elf"), Options(stack=2048))


@pytest.mark.toolchain
def test_the_shadow_goes_to_the_spare_ram_that_is_named(hardened):
    spare = Range(0x2018_0000, 0x2019_0000)
    original, output = hardened("drivers", "m3", spare_ram=[spare])
    assert spare.covers(casehard.verify(output).memory.shadow)
    assert_runs_the_same(original, output, "m3")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        (Options(stack=100 << 10), casehard.RefusalError, "no free RAM for a shadow stack"),
        (Options(stack=1 << 20), casehard.InputError, "does not fit"),
        (Options(ram=[Range(_RAM, _RAM + 0x1000)]), casehard.InputError, "--ram leaves out"),
        (Options(flash=[Range(0x0800_0000, 0x0800_0100)]), casehard.InputError, "--flash leaves out"),
        (Options(flash=[Range(0x0800_0000, 0x0800_0300)]), casehard.RefusalError, "more bytes of flash"),
        (Options(spare_flash=[Range(0x0800_0000, 0x0801_0000)]), casehard.InputError, "overlaps bytes"),
        (
            Options(
                isolation="mpu",
                ram=[Range(_RAM + (n << 24), _RAM + (n << 24) + 0x2_0000) for n in (0, 4, 5, 6, 7, 8, 9)],
            ),
            casehard.RefusalError,
            "regions",
        ),
        (Options(on_violation="missing"), casehard.InputError, "symbol of the image"),
        (Options(on_violation="0x08000004"), casehard.InputError, "no function"),
    ],
)
def test_options_that_do_not_fit_the_image_are_named(sample, options, error, words):
    with pytest.raises(error, match=words):
        casehard.harden(sample, sample.with_name("out.elf"), options)
    assert [path.name for path in sample.parent.iterdir()] == ["sample.elf"]
