"""The field survey's table, and how it sorts outcomes. Nothing is downloaded."""

from dataclasses import replace

import pytest

from bench import field
from bench.prebuilt import read_table
from casehard.parts.catalogue import variants
from tests.support.programs import cortex_m

ARCHITECTURES = {"m0": {"armv6m"}, "m3": {"armv7m"}, "m4": {"armv7m", "armv7em"}}


@pytest.mark.parametrize("image", read_table(), ids=lambda image: image.name)
def test_the_catalogue_agrees_with_the_data_sheet(image):
    part = variants(image.part)[0]
    assert (part.arch in ARCHITECTURES[image.core], part.regions) == (True, int(image.regions))


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("main", "flash", "kind"),
    [
        ("bx lr", "0x08000000:128K", field.Kind.PART),
        ("bx lr", "0x08000000:128", field.Kind.BROKEN),
        ("push {r4, lr}; movs r0, #0; bl odd; pop {r4, pc}", "0x08000000:128K", field.Kind.IN_PART),
        ("ldr r0, =0x08000000; 1: ldr r1, [r0], #4; cmp r1, #0; bne 1b; bx lr", "0x08000000:128K", field.Kind.REFUSED),
    ],
)
def test_outcomes_are_told_apart(main, flash, kind, tmp_path, monkeypatch):
    source = cortex_m(tmp_path / "in.elf", main=main, odd="cbz r0, 1f; mcr p0, 0, r0, c0, c0, 0; 1: bx lr")
    monkeypatch.setattr(field, "download", lambda image: source)
    image = replace(read_table()[0], part="STM32F405RG", flash=flash, base="")
    assert field.outcome_of(image, tmp_path).kind is kind
