import re
import struct
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casehard.image import aarch64_properties, riscv_attributes
from casehard.image.elf import SHF_ALLOC, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC
from casehard.image.elf_bounds import checked
from casehard.image.elf_reader import read_elf
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.image.image import Symbol, bare_image
from casehard.model.errors import InputError
from corpus.build import build
from tests.image.support import OPENSBI, TARGETS, U_BOOT, link, output_of

PREBUILT = {
    U_BOOT / "qemu_arm/uboot.elf": "arm",
    U_BOOT / "qemu_arm64/uboot.elf": "aarch64",
    U_BOOT / "qemu-riscv64/uboot.elf": "rv64",
    OPENSBI / "fw_jump.elf": "rv64",
    OPENSBI / "fw_dynamic.elf": "rv64",
}
HEX = r" +([0-9a-fx]+)"


def assert_agrees_with_readelf(path):
    image, text = load(path), output_of("arm-none-eabi-readelf", "-hlSsAW", path)
    assert image.entry == int(re.search(rf"Entry point address:{HEX}", text)[1], 16)
    loads = [[int(word, 16) for word in row] for row in re.findall(rf"LOAD{HEX * 5}", text)]
    assert [(part.running.end, part.loaded.end) for part in image.segments] == [
        (run + memory_size, stored + file_size) for _, run, stored, file_size, memory_size in loads if memory_size
    ]
    rows = re.findall(rf"\[ *[1-9]\d*\] (\S+) +(\S+){HEX * 3}", text)
    rows = [(name, *(int(word, 16) for word in rest)) for name, kind, *rest in rows if kind not in ("SYMTAB", "STRTAB")]
    data = path.read_bytes()
    for section, (name, address, offset, size) in zip(image.sections, rows, strict=True):
        assert (section.name, section.address, section.size) == (name, address, size)
        if section.load_address is not None:
            assert image.read(section.load_address, size) == data[offset : offset + size]
    rows = re.findall(rf"\d+:{HEX * 2} (\w+) +\w+ +\w+ +(?:\d+|ABS) (.*)", text.rpartition("Symbol table")[2])
    assert [(symbol.name, symbol.value, symbol.size, symbol.type == STT_FUNC) for symbol in image.symbols] == [
        (name, int(value, 16), int(size, 0), kind == "FUNC") for value, size, kind, name in rows if kind != "SECTION"
    ]
    if named := re.search('Tag_RISCV_arch: "(.*)"', text):
        assert image.isa == named[1]
    return image


@pytest.mark.toolchain
@pytest.mark.parametrize("path", PREBUILT, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_prebuilt_firmware_reads_as_in_readelf(path):
    image = assert_agrees_with_readelf(path)
    assert (image.arch, image.format, image.position_independent) == (PREBUILT[path], "elf", True)
    assert any(image.entry in span for span in image.executable)


@pytest.mark.toolchain
@pytest.mark.parametrize("arch", TARGETS)
def test_each_architecture_reads_as_in_readelf(tmp_path, arch):
    image = assert_agrees_with_readelf(link(tmp_path, arch))
    assert (image.arch, image.position_independent, image.branch_protection) == (arch, False, set())
    assert image.function_names[0x8000] == "step"
    assert (image.isa is not None) == arch.startswith("rv")


@pytest.mark.toolchain
def test_a_program_with_a_c_library_reads_as_in_readelf():
    assert len(assert_agrees_with_readelf(build("idioms", "stm32").with_name("full.elf")).symbols) > 200


@pytest.mark.toolchain
def test_elf64_may_lie_above_4_gb(tmp_path):
    image = assert_agrees_with_readelf(link(tmp_path, "aarch64", base=0xFFFF_0000_0000_0000))
    assert image.function_names[0xFFFF_0000_0000_0000] == "step"


@pytest.mark.toolchain
@pytest.mark.parametrize("arch", ["aarch64", "armv8m"])
@pytest.mark.parametrize(("option", "names"), [("bti", {"bti"}), ("pac-ret", {"pac"}), ("standard", {"bti", "pac"})])
def test_branch_protection_is_what_the_file_declares(tmp_path, arch, option, names):
    assert load(link(tmp_path, arch, f"-mbranch-protection={option}")).branch_protection == names


def changed(data, offset, layout, *values):
    data = bytearray(data)
    struct.pack_into(layout, data, offset, *values)
    return bytes(data)


@pytest.fixture(scope="module")
def elf64(tmp_path_factory):
    return link(tmp_path_factory.mktemp("elf64"), "aarch64", "-mbranch-protection=standard").read_bytes()


@pytest.mark.toolchain
def test_branch_protection_is_found_without_section_headers(elf64):
    assert read_elf(changed(elf64, 60, "<HH", 0, 0), "").branch_protection == {"bti", "pac"}


@pytest.mark.parametrize(
    ("bits", "flags", "isa"), [(64, 5, "rv64imafdc"), (32, 0, "rv32ima"), (32, 3, "rv32imafc"), (32, 9, "rv32emac")]
)
def test_without_attributes_the_isa_comes_from_the_flags(bits, flags, isa):
    assert riscv_attributes.isa(b"", bits, flags) == isa


@given(st.binary(max_size=40))
def test_any_attributes_or_properties_can_be_read(data):
    part = b"\x01" + struct.pack("<I", 9 + len(data)) + b"\x05rv3" + data
    assert re.fullmatch(
        r"rv32\w+", riscv_attributes.isa(b"A" + struct.pack("<I6s", 10 + len(part), b"riscv") + part, 32, 0)
    )
    for notes in (data, struct.pack("<III4s", 4, len(data), 5, b"GNU") + data):
        assert aarch64_properties.branch_protection(notes, 64) <= {"bti", "pac"}


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((4, "B", 3), "class 3"),
        ((5, "B", 2), "not little-endian"),
        ((16, "<H", 1), "an object file"),
        ((18, "<H", 62), "x86-64, not for ARM, AArch64 or RISC-V"),
        ((18, "<H", 40), "64-bit class"),
        ((32, "<Q", 1 << 63), "the segment table ends at byte"),
        ((40, "<Q", (1 << 64) - 1), "the section table ends at byte"),
        ((54, "<H", 32), "has 56 bytes"),
        ((62, "<H", 1), "section names"),
        ((64 + 16, "<Q", (1 << 64) - 2), "past 64-bit addresses"),
        ((64 + 32, "<Q", 1 << 40), "segment 0 ends at byte"),
        ((64 + 40, "<Q", 1 << 40), "the limit is 1 GB"),
    ],
)
def test_a_bad_elf64_header_names_its_cause(elf64, change, cause):
    with pytest.raises(InputError, match=cause):
        read_elf(changed(elf64, *change), "")


@pytest.mark.toolchain
def test_a_short_elf64_header_names_its_size(elf64):
    with pytest.raises(InputError, match="an ELF header has 64 bytes, and it has 60"):
        read_elf(elf64[:60], "")


@pytest.mark.toolchain
def test_dynamic_symbols_without_their_strings_are_left_out():
    file = checked((OPENSBI / "fw_jump.elf").read_bytes())
    number = [section.type for section in file.sections].index(SHT_DYNSYM)
    assert read_elf(file.data, "").function_names
    assert read_elf(changed(file.data, file.header.shoff + 64 * number + 40, "<I", 0), "").symbols == ()


@pytest.mark.parametrize(
    ("offset_of", "cause"),
    [(lambda number: 1, "overlap"), (lambda number: number, "overlap"), (lambda number: 1 << 20, "has no name at")],
)
def test_a_crafted_string_table_is_refused(offset_of, cause):
    symbols = (Symbol("x" * 100_000, 0), *[Symbol("", 0)] * 5000)
    data = bytearray(write_elf(replace(bare_image("", "raw", {0: b"code"}), symbols=symbols)))
    assert len(read_elf(bytes(data), "").symbols) == 5001
    table = next(section for section in checked(bytes(data)).sections if section.type == SHT_SYMTAB)
    for number in range(1, 5002):
        struct.pack_into("<I", data, table.offset + 16 * number, offset_of(number))
    with pytest.raises(InputError, match=cause):
        read_elf(bytes(data), "")


@pytest.mark.toolchain
@given(changes=st.lists(st.tuples(st.integers(-1100, 400), st.integers(0, 255)), min_size=1, max_size=6))
def test_damaged_elf64_headers_give_a_whole_image_or_an_input_error(elf64, changes):
    data = bytearray(elf64)
    for position, value in changes:
        data[position] = value
    try:
        image = read_elf(bytes(data), "")
    except InputError:
        return
    assert image.loaded
    assert all(section.flags & SHF_ALLOC for section in image.sections if section.load_address is not None)
    assert all(image.read(part.load_address, len(part.data)) == part.data for part in image.segments)
