"""A file verifies only if its segments, its sections, its entry and its HEX file all say the same."""

import shutil
import struct
from dataclasses import replace
from pathlib import Path

import pytest

import casehard
from casehard.image import elf
from casehard.image.elf_bounds import checked
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.image.image import Segment
from casehard.image.writers import write_image
from casehard.model import manifest
from casehard.model.errors import InputError
from casehard.runtime.enclaves.shipped import jump_at
from tests.support import casehard_command, manifest_of, patched

STORED = Path(__file__).parents[1] / "released/0.1"
RAM = {"bare-m3": 0x2000_0000, "bare-rv32": 0x8020_0000, "gaps-rv32": 0x8020_0000}


def harden(name, output):
    options = casehard.Options(ram=[casehard.Range(RAM[name], RAM[name] + 0x1_0000)], boot_test=False)
    casehard.harden(STORED / f"originals/{name}.elf", output, options)
    return output


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    found = {name: harden(name, folder / f"{name}.elf") for name in RAM}
    key = shutil.copy(STORED / "device.key", folder)
    casehard.enclave(STORED / "originals/host-rv32.elf", folder / "enclaves.elf", STORED / "enclaves.toml", key=key)
    return found | {"enclaves": folder / "enclaves.elf", "0.1": STORED / "bare-rv32-pmp.elf"}


def with_headers(path, output, edit):
    """Writes a copy of a 32-bit file, whose lists of program and section headers `edit` has changed."""
    file = checked(path.read_bytes())
    edit(file.segments, file.sections)
    tables = [b"".join(struct.pack(f"<{len(row)}I", *row) for row in rows) for rows in (file.segments, file.sections)]
    data = bytearray(file.data + bytes(-len(file.data) % 4))
    counts = {"phnum": len(file.segments), "shnum": len(file.sections)}
    header = file.header._replace(phoff=len(data), shoff=len(data) + len(tables[0]), **counts)
    elf.ELF32.header.pack_into(data, 0, *header)
    output.write_bytes(data + b"".join(tables))
    return output


def code_in_no_section(_, sections):
    number = next(n for n, section in enumerate(sections) if section.flags & elf.SHF_EXECINSTR)
    sections[number] = sections[number]._replace(size=sections[number].size // 2)


def headers_in_a_segment(segments, _):
    segments.append(elf.ProgramHeader(elf.PT_LOAD, 0, 0x40_0000, 0x40_0000, 52, 52, elf.PF_R, 1))


def section_in_two_segments(segments, _):
    segments.append(segments[0]._replace(paddr=0x40_0000))


def assert_refused(path, cause):
    verdict = casehard.verify(path)
    assert {found.status for found in verdict.properties} == {"fails"}
    assert any(found.rule == "ambiguous-file" and cause in found.message for found in verdict.findings)


@pytest.mark.parametrize("name", ["bare-m3", "bare-rv32", "enclaves", "0.1"])
@pytest.mark.parametrize(
    ("edit", "cause"),
    [(code_in_no_section, "in no section"), (headers_in_a_segment, "headers"), (section_in_two_segments, "one load")],
)
def test_segments_and_sections_must_agree(outputs, tmp_path, name, edit, cause):
    assert casehard.verify(with_headers(outputs[name], tmp_path / "same.elf", lambda *_: None)).passed
    assert_refused(with_headers(outputs[name], tmp_path / "edited.elf", edit), cause)


def test_check_and_prove_refuse_it_too(outputs, tmp_path):
    edited = with_headers(outputs["bare-m3"], tmp_path / "edited.elf", code_in_no_section)
    for policy in ("hardened", "audit"):
        result = casehard.check(edited, policy)
        assert (result.passed, "ambiguous-file" in {found.rule for found in result.images[0].findings}) == (False, True)
    with pytest.raises(InputError, match="in no section"):
        casehard.prove(STORED / "originals/bare-m3.elf", edited)


def test_an_original_with_gaps_is_audited_and_its_output_has_none(outputs):
    original = STORED / "originals/gaps-rv32.elf"
    assert len(load(original).gaps) > 1
    assert "ambiguous-file" not in {found.rule for found in casehard.check(original, "audit").images[0].findings}
    assert not load(outputs["gaps-rv32"]).disagreements


def test_an_image_of_the_first_release_keeps_its_verdict_with_its_gaps():
    assert len(load(STORED / "gaps-rv32.elf").gaps) > 1
    assert casehard.verify(STORED / "gaps-rv32.elf").passed


def test_a_cortex_m_entry_must_be_the_reset_vector(outputs, tmp_path):
    image = load(outputs["bare-m3"])
    (edited := tmp_path / "edited.elf").write_bytes(write_elf(replace(image, entry=image.entry + 8)))
    assert_refused(edited, "the reset vector is")


def jump(distance):
    """Returns `jal zero, distance`."""
    fields = (distance >> 20 & 1) << 31 | (distance >> 1 & 0x3FF) << 21 | (distance >> 11 & 1) << 20
    return struct.pack("<I", fields | distance & 0xFF000 | 0x6F)


def test_the_first_word_of_risc_v_flash_must_not_jump_past_the_entry(outputs, tmp_path):
    image, described = load(outputs["bare-rv32"]), manifest_of(outputs["bare-rv32"])
    first, stub = image.entry, jump_at(image, image.entry)[1]
    text = replace(described, vectors=casehard.Range(stub, stub)).to_bytes()
    sections = [replace(s, data=text, size=len(text)) if s.name == manifest.SECTION else s for s in image.sections]
    (moved := tmp_path / "moved.elf").write_bytes(write_elf(replace(image, entry=stub, sections=tuple(sections))))
    assert casehard.verify(moved).passed  # the first word still leads to the boot stub
    start = next(symbol.value for symbol in image.symbols if symbol.name == "start")
    edited = patched(moved, tmp_path / "edited.elf", {first: jump(start - first)})
    assert_refused(edited, "jumps past it")
    assert casehard.verify(edited, casehard.Options(entry=stub)).passed  # on a part that starts at the stub


@pytest.mark.parametrize(("suffix", "kind"), [("hex", "hex"), ("srec", "srec"), ("bin", "raw"), ("uf2", "uf2")])
def test_a_file_loads_no_more_than_its_companion(tmp_path, suffix, kind):
    output = harden("bare-m3", tmp_path / f"out.{suffix}")
    image = load(tmp_path / f"out.{suffix}.elf")
    assert casehard.verify(output).passed
    erased = Segment(0x8000, 0x8000, b"\xff" * 16, 16, elf.PF_R)
    output.write_bytes(write_image(replace(image, segments=(*image.segments, erased)), kind, image))
    done = casehard_command("verify", output)
    assert (done.exit_code, f"only out.{suffix} loads" in done.stdout) == (1, True)


def test_a_hex_file_starts_where_its_companion_does(tmp_path):
    output = harden("bare-m3", tmp_path / "out.hex")
    image = load(tmp_path / "out.hex.elf")
    output.write_bytes(write_image(replace(image, entry=image.entry + 8), "hex", image))
    assert "they start at" in casehard.verify(output).findings[0].message


@pytest.mark.parametrize("name", ["masked", "sealed"])
def test_the_gadgets_of_a_damaged_masked_image_are_not_counted(tmp_path, name):
    stored = STORED / f"bare-rv32-{name}.elf"
    damaged = patched(stored, tmp_path / "damaged.elf", {load(stored).entry: bytes(4)})
    done = casehard_command("gadgets", damaged, "--key", STORED / "device.key")
    assert (done.exit_code, "is damaged" in done.stderr) == (2, True)
