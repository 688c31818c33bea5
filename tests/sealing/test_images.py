import random
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casehard.image.elf import SHT_PROGBITS
from casehard.image.elf_reader import read_elf
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.image.image import MOST_LOADED, Section, bare_image
from casehard.model import manifest
from casehard.model.errors import InputError, RefusalError
from casehard.model.ranges import Range, merged
from casehard.sealing.images import cells, is_sealed, seal_image, unseal_image
from corpus.build import build
from tests.sealing.support import OTHER_SEALER, SEALER, flipped

MANIFEST = Section(manifest.SECTION, SHT_PROGBITS, 0, size=2, data=b"{}")


def image_of(runs):
    return replace(bare_image("test", "elf", runs), arch="rv32")


def through_elf(image):
    return read_elf(write_elf(image), image.name)


def content(image):
    return {span.start: image.read(span.start, span.size) for span in image.loaded}


def with_data(image, data):
    return replace(image, segments=(replace(image.segments[0], data=data),))


def binutils(name, *words):
    done = subprocess.run([f"riscv64-unknown-elf-{name}", *words], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture(scope="module")
def firmware():
    plain = load(build("victim", "rv32im").with_name("full.elf"))
    plain = replace(plain, sections=(*plain.sections, MANIFEST))
    return plain, seal_image(plain, plain.executable, SEALER)


@pytest.mark.toolchain
def test_firmware_comes_back_from_its_file(firmware):
    plain, sealed = firmware
    opened = unseal_image(through_elf(sealed), SEALER)
    assert (content(opened.image), opened.broken) == (content(plain), [])
    assert (opened.image.entry, opened.image.isa, opened.image.flags) == (plain.entry, plain.isa, plain.flags)
    assert opened.image.section(manifest.SECTION) == MANIFEST
    assert [is_sealed(image) for image in (plain, through_elf(sealed), opened.image)] == [False, True, False]


@pytest.mark.toolchain
def test_nothing_plain_stays_in_the_file(firmware):
    plain, sealed = firmware
    file = write_elf(sealed)
    assert [section.name for section in sealed.sections] == [".casehard.sealed", ".riscv.attributes", manifest.SECTION]
    assert plain.symbols
    assert (through_elf(sealed).symbols, through_elf(sealed).executable) == ((), [])
    pieces = {run[offset : offset + 8] for run in content(plain).values() for offset in range(0, len(run) - 8, 4)}
    assert [piece for piece in pieces if len(set(piece)) > 5 and piece in file] == []


@pytest.mark.toolchain
def test_builds_repeat(firmware):
    plain, sealed = firmware
    assert write_elf(seal_image(plain, plain.executable, SEALER)) == write_elf(sealed)


@pytest.mark.toolchain
def test_the_wrong_key_opens_nothing(firmware):
    opened = unseal_image(firmware[1], OTHER_SEALER)
    assert (opened.image.loaded, opened.executable, opened.broken) == ([], [], list(cells(firmware[1])))


@pytest.mark.toolchain
def test_binutils_keep_the_cells(firmware, tmp_path):
    scattered = seal_image(image_of({0x1004: b"a" * 20, 0x1040: b"b", 0x1100: b"c", 0x8000_0013: b"d"}), [], SEALER)
    for sealed in firmware[1], scattered:
        (path := tmp_path / "sealed.elf").write_bytes(write_elf(sealed))
        assert binutils("readelf", "-aW", path).count(" LOAD ") == len(sealed.segments)
        for name, options in ("copy.elf", []), ("stripped.elf", ["-S"]), ("copy.hex", ["-O", "ihex"]):
            binutils("objcopy", *options, path, tmp_path / name)
            assert cells(load(tmp_path / name)) == cells(sealed)


@pytest.mark.parametrize(
    ("second", "stored"),
    [
        (0x118, [Range(0x100, 0x140)]),
        (0x130, [Range(0x100, 0x180)]),
        (0x140, [Range(0x100, 0x1A0)]),
        (0x150, [Range(0x100, 0x140), Range(0x150, 0x170)]),
    ],
)
def test_runs_are_joined_where_their_cells_would_meet(second, stored):
    sealed = seal_image(image_of({0x102: b"a" * 20, second: b"b"}), [], SEALER)
    assert [segment.loaded for segment in sealed.segments] == stored
    assert [section.name for section in sealed.sections] == [".casehard.sealed", ".casehard.sealed.1"][: len(stored)]
    assert SEALER.open(0x100, cells(sealed)[0x100]) == (b"\0\0" + b"a" * 14, 0xFFFC, False)


def test_a_gap_is_blank():
    assert cells(seal_image(image_of({0: bytes(32), 48: b"b"}), [], SEALER))[32] == SEALER.blank(32)


@given(
    st.lists(st.tuples(st.integers(0, 300), st.binary(min_size=1, max_size=50)), min_size=1, max_size=6),
    st.lists(st.builds(lambda start, size: Range(start, start + size), st.integers(0, 600), st.integers(0, 60))),
)
def test_any_layout_comes_back(parts, code):
    runs, address = {}, 0
    for gap, data in parts:
        runs[address + gap] = data
        address += gap + len(data)
    sealed = through_elf(seal_image(image_of(runs), code, SEALER))
    opened = unseal_image(sealed, SEALER)
    blocks = [Range(address, address + 16) for address in cells(sealed)]
    assert (content(opened.image), opened.broken) == (content(image_of(runs)), [])
    assert opened.executable == merged(block for block in blocks if any(map(block.overlaps, code)))


def test_each_of_1000_flipped_bits_breaks_its_block_alone():
    seeded = random.Random(1)
    sealed = seal_image(image_of({0x100: seeded.randbytes(120)}), [Range(0x100, 0x140)], SEALER)
    data = sealed.segments[0].data
    for bit in seeded.sample(range(8 * len(data)), 1000):
        opened = unseal_image(with_data(sealed, flipped(data, bit)), SEALER)
        assert opened.broken == [0x100 + bit // 256 * 16]
        assert opened.image.read(opened.broken[0], 1) == b""


def test_swapped_cells_break_although_their_content_is_the_same():
    sealed = seal_image(image_of({0x100: bytes(48)}), [], SEALER)
    first, second, third = cells(sealed).values()
    opened = unseal_image(with_data(sealed, third + second + first), SEALER)
    assert (opened.broken, opened.image.loaded) == ([0x100, 0x120], [Range(0x110, 0x120)])


def test_the_last_cell_may_end_at_4_gb():
    assert list(cells(through_elf(seal_image(image_of({0xFFFF_FFE0: b"a"}), [], SEALER)))) == [0xFFFF_FFE0]


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ({0xFFFF_FFF0: 1}, "past 4 GB"),
        ({0: MOST_LOADED // 2 + 1}, "more than 32 MB"),
        ({0: 1} | {16 << shift: 1 for shift in range(26)}, "more than 32 MB"),
        ({number << 8: 1 for number in range(257)}, "more than 256 segments"),
    ],
)
def test_what_would_not_fit_is_refused(sizes, reason):
    with pytest.raises(RefusalError, match=reason):
        seal_image(image_of({address: bytes(size) for address, size in sizes.items()}), [], SEALER)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"load_address": 8, "run_address": 8}, "multiple of 16"),
        ({"data": bytes(48), "memory_size": 48}, "not whole cells"),
        ({"memory_size": 64}, "other memory"),
        ({"run_address": 64}, "other memory"),
        ({"load_address": 1 << 32, "run_address": 1 << 32}, "past 4 GB"),
    ],
)
def test_a_segment_that_is_not_cells_is_named(changes, cause):
    sealed = seal_image(image_of({0: b"a"}), [], SEALER)
    with pytest.raises(InputError, match=cause):
        cells(replace(sealed, segments=(replace(sealed.segments[0], **changes),)))
