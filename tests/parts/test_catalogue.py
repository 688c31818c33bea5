"""Names, and what the tables say of the parts behind them."""

import re
import tomllib
from pathlib import Path

import pytest

import casehard
from casehard import Range
from casehard.model.part import Mirror
from casehard.model.ranges import common, covered, parse_range
from casehard.parts import catalogue
from casehard.policies.schema.firmware import PartTable
from tests.support import as_json, casehard_command

FOLDER = Path(catalogue.__file__).parent


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("stm32f103c8", "STM32F103C8"),
        ("STM32F103C8T6", "STM32F103C8"),
        ("STM32L151RBT6A", "STM32L151RBTxA"),
        ("STM32G0B1", "STM32G0B1CB"),
        ("nRF52840", "nRF52840_xxAA"),
        ("NRF52832-QFAB", "nRF52832_xxAB"),
        ("samd21g18a-au", "ATSAMD21G18A"),
        ("i.MX RT1062", "MIMXRT1062"),
        ("RP2350A", "RP235x"),
        ("TM4C123GH6PMI7", "TM4C123GH6PM"),
        ("LPC11U24FBD64/401", "LPC11U24xxxxx401"),
        ("MK64FN1M0VLL12", "MK64FN1M0"),
    ],
)
def test_a_name_matches_in_any_case_and_with_or_without_its_package(given, name):
    assert catalogue.variants(given)[0].name == name


@pytest.mark.parametrize(
    ("given", "near"),
    [("STM32F103C9", "STM32F103C8"), ("STM32F1", "STM32F10"), ("RP20401", "RP2040"), ("", "parts")],
)
def test_an_unknown_part_lists_the_nearest_names(given, near, sample):
    done = casehard_command("harden", sample, "-o", sample.with_name("out.elf"), "--part", given)
    assert (done.exit_code, "unknown part" in done.stderr, near in done.stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("name", "flash", "ram", "regions"),
    [
        ("STM32F103C8", "0x08000000:64K", "0x20000000:20K", 0),
        ("STM32F103ZG", "0x08000000:1M", "0x20000000:96K", 8),
        ("STM32L431RC", "0x08000000:256K", "0x20000000:64K", 8),
        ("nRF52832_xxAA", "0:512K", "0x20000000:64K", 8),
        ("ATSAM3U4E", "0x80000:128K 0x100000:128K", "0x20000000:32K 0x20080000:16K", 8),
        ("LPC1756", "0:256K", "0x10000000:16K 0x2007c000:16K", 8),
        ("MK64FN1M0", "0:1M", "0x1fff0000:256K", 0),
        ("RP2040", "0x10000000:16M", "0x20000000:264K", 8),
    ],
)
def test_each_bank_is_listed_once_and_no_mirror_as_ram(name, flash, ram, regions):
    part = catalogue.named(name)
    expected = [tuple(map(parse_range, spans.split())) for spans in (flash, ram)]
    assert [part.flash, part.ram, part.regions] == [*expected, regions]


def test_every_part_is_consistent_and_every_row_is_used():
    parts = casehard.find_parts().parts
    assert len(parts) > 4366
    for part in {(part.flash, part.ram, part.sources): part for part in parts}.values():
        assert not common(part.rom, [*part.ram, *part.devices]), part.name
        assert all(covered(mirror.shown, [*part.flash, *part.ram]) for mirror in part.mirrors), part.name
    for row in tomllib.loads((FOLDER / "families.toml").read_text())["family"]:
        assert row["source"]
        assert any(re.match(row["match"], part.name) for part in parts), row["match"]
        assert row.keys() - {"match", "source", "more-ram"} <= {
            field.alias for field in PartTable.model_fields.values()
        }


def test_aliases_lead_from_one_mirror_to_the_others_and_cover_a_striped_one_whole():
    pico = catalogue.named("RP2040")
    assert [span.start for span in pico.aliases([Range(0x1100_0010, 0x1100_0020)])] == [
        0x1000_0010 + (n << 24) for n in range(4)
    ]
    assert pico.aliases([Range(0x2000_0000, 0x2000_0004)])[-1] == Range(0x2100_0000, 0x2104_0000)
    assert catalogue.named("nRF52810_xxAA").mirrors == (Mirror(Range(0x80_0000, 0x80_6000), 0x2000_0000),)


def test_the_command_searches_and_shows():
    listed = casehard_command("parts", "nrf528").stdout.splitlines()
    assert listed[-1].split() == ["nRF52840_xxAA", "armv7em", "1M", "256K", "MPU,", "8", "regions"]
    assert "0x00800000:256K shows 0x20000000" in casehard_command("parts", "nRF52840-QIAA").stdout
    (part,) = as_json("parts", "LPC1768")["parts"]
    assert part["rom"] == [{"start": 0x1FFF_0000, "size": 8192}]
    assert as_json("parts", "PSoC 6")["parts"][0]["ram"][0]["start"] == 0x0800_0000
    assert casehard_command("parts", "nonesuch").exit_code == 2
