"""Damaged objects, and those that a linker would read otherwise than the verifier."""

import random
import struct
from dataclasses import replace

import pytest

import casehard
from casehard import InputError, RefusalError
from casehard.image.aarch64_relocations import JUMP26
from casehard.image.elf import ELF64, SHF_ALLOC, SHT_PROGBITS, SHT_RELA, SHT_STRTAB, SHT_SYMTAB
from casehard.image.elf_bounds import checked
from casehard.image.object_reader import as_image, read_object
from casehard.image.object_writer import write_object
from casehard.image.objects import ObjectSection
from tests.support.objects import POLICY, SMALL_PROGRAM, built

pytestmark = pytest.mark.toolchain

COMMANDS = {
    "harden": lambda path: casehard.harden(path, path.with_name("out.o"), policy=POLICY),
    "repack": lambda path: casehard.harden(path, path.with_name("out.o"), casehard.Options(passes=())),
    "inspect": lambda path: casehard.inspect(path, policy=POLICY),
    "verify": lambda path: casehard.verify(path, policy=POLICY),
}


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """Gives the bytes of a plain object, and of its confined form."""
    plain = built(tmp_path_factory.mktemp("small") / "small.c", SMALL_PROGRAM, "-O2")
    casehard.harden(plain, plain.with_name("confined.o"), policy=POLICY)
    return plain.read_bytes(), plain.with_name("confined.o").read_bytes()


def mutant(data, seed):
    generator, changed = random.Random(seed), bytearray(data)
    if seed % 50 == 0:
        return data[: generator.randrange(len(data))]
    for _ in range(generator.randint(1, 3)):
        at = generator.randrange(len(data) - 4) & ~generator.choice((0, 3, 7))
        flipped = bytes([data[at] ^ 1 << generator.randrange(8)])
        new = generator.choice([flipped, flipped, bytes([generator.randrange(24)]), b"\xff" * 4, bytes(4)])
        changed[at : at + len(new)] = new
    return bytes(changed)


def outcomes(action, data, seeds):
    """Returns how the attempts end. Any error but the two that are meant for bad input fails the test."""
    seen = set()
    for seed in seeds:
        try:
            action(mutant(data, seed))
            seen.add("done")
        except (InputError, RefusalError):
            seen.add("refused")
        except Exception as error:
            raise AssertionError(f"the mutant with seed {seed}") from error
    return seen


def test_the_reader_refuses_a_mutant_or_reads_what_can_be_written_again(objects):
    def round_trip(data):
        as_image(file := read_object(data), "mutant")
        once = write_object(file)
        assert write_object(read_object(once)) == once

    assert outcomes(round_trip, objects[0], range(800)) == {"done", "refused"}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_mutant_crashes_a_command(objects, tmp_path, command):
    def attempt(data):
        (tmp_path / "mutant.o").write_bytes(data)
        COMMANDS[command](tmp_path / "mutant.o")

    assert outcomes(attempt, objects[1 if command == "verify" else 0], range(120)) == {"done", "refused"}


def with_header(data, kind, nth=0, **fields):
    file, changed = checked(data, relocatable=True), bytearray(data)
    number = [number for number, header in enumerate(file.sections) if header.type == kind][nth]
    header = file.sections[number]._replace(**fields)
    ELF64.section.pack_into(changed, file.header.shoff + number * ELF64.section.size, *header)
    return bytes(changed)


@pytest.mark.parametrize(
    ("kind", "fields", "complaint"),
    [
        (SHT_RELA, {"link": 0}, "are damaged"),
        (SHT_RELA, {"entsize": 16}, "are damaged"),
        (SHT_RELA, {"flags": SHF_ALLOC}, "marked to be loaded"),
        (SHT_RELA, {"type": 0x4000_0014}, "another format"),
        (SHT_STRTAB, {"flags": SHF_ALLOC}, "marked to be loaded"),
        (SHT_SYMTAB, {"info": 1}, "out of order"),
        (SHT_PROGBITS, {"name": 0}, "is damaged"),
    ],
)
def test_unsound_headers_are_refused(objects, kind, fields, complaint):
    with pytest.raises(InputError, match=complaint):
        read_object(with_header(objects[1], kind, **fields))


def test_two_tables_of_relocations_for_one_section_are_refused(objects):
    first = next(header for header in checked(objects[1], relocatable=True).sections if header.type == SHT_RELA)
    with pytest.raises(InputError, match="a section that has others"):
        read_object(with_header(objects[1], SHT_RELA, 1, info=first.info, size=0))


def rules_broken(file, folder):
    (folder / "changed.o").write_bytes(write_object(file))
    return {finding.rule for finding in casehard.verify(folder / "changed.o", policy=POLICY).findings}


def test_a_section_cannot_hide_as_a_table_of_strings(objects, tmp_path):
    file = read_object(objects[1])
    assert not rules_broken(file, tmp_path)
    file.add_section(ObjectSection(".init", SHT_STRTAB, SHF_ALLOC, 4, bytes(4)))
    assert rules_broken(file, tmp_path) == {"open-interface"}


def test_a_relocated_branch_may_hold_no_distance_of_its_own(objects, tmp_path):
    file = read_object(objects[1])
    text = file.sections[index := file.index_of(".text")]
    call, code = next(entry for entry in text.relocations if entry.type == JUMP26), bytearray(text.data)
    struct.pack_into("<B", code, call.offset, 0x40)
    file.sections[index] = replace(text, data=bytes(code))
    assert "unfit-instruction" in rules_broken(file, tmp_path)
