import re
import struct
import sys
import zlib
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from casehard.image import dwarf
from casehard.image.elf import STT_FUNC
from casehard.image.files import load
from casehard.image.source_lines import source_lines
from casehard.model.assessment import SourceLine
from corpus.build import build
from tests.image.support import PROGRAM, link, output_of
from tests.support import tool


def code_addresses(image):
    functions = (symbol for symbol in image.symbols if symbol.type == STT_FUNC)
    return sorted({(symbol.value & ~1) + offset for symbol in functions for offset in range(0, symbol.size, 2)})


def addr2line(path, addresses, prefix="arm-none-eabi"):
    printed = output_of(f"{prefix}-addr2line", "-e", path, input="\n".join(map(hex, addresses))).splitlines()
    found = zip(addresses, (re.match(r"([^?].*):([1-9]\d*)", line) for line in printed), strict=True)
    return {address: SourceLine(match[1], int(match[2])) for address, match in found if match}


def with_section(image, name, data, flags=0):
    changed = (replace(part, data=data, flags=flags) if part.name == name else part for part in image.sections)
    return replace(image, sections=tuple(changed))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return load(link(tmp_path_factory.mktemp("small"), "armv7m", "-gdwarf-5"))


@pytest.mark.toolchain
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_lines_agree_with_addr2line(compiler):
    path = build("drivers", "stm32", compiler, "-O1 -g").with_name("full.elf")
    addresses = code_addresses(load(path))
    lines = source_lines(load(path), iter(addresses))
    assert len(lines) > 1000
    expected = addr2line(path, addresses)
    missed = lines.keys() - expected.keys()  # in a batch, addr2line has no answer for the start of some functions
    assert len(missed) < 30
    for address in missed:
        expected |= addr2line(path, [address])
    assert lines == expected


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("arch", "flags", "prefix"),
    [
        *(("armv7m", f"-gdwarf-{version}", "arm-none-eabi") for version in (2, 3, 4, 5)),
        ("aarch64", "-gdwarf-5", "aarch64-linux-gnu"),
        ("aarch64", "-gdwarf-5 -gdwarf64", "aarch64-linux-gnu"),
        ("rv32", "-gdwarf-4", "riscv64-unknown-elf"),
    ],
)
def test_every_version_gives_whole_paths(tmp_path, arch, flags, prefix):
    path = link(tmp_path, arch, *flags.split())
    addresses = code_addresses(load(path))
    lines = source_lines(load(path), [0, 2, *addresses, 0x9_0000])
    assert lines[0x8000].file == str(tmp_path / "src/small.c")
    assert lines == addr2line(path, addresses, prefix)


@pytest.mark.toolchain
def test_a_windows_directory_is_joined(tmp_path):
    image = load(link(tmp_path, "armv7m", "-gdwarf-4", "-fdebug-compilation-dir=C:\\firmware\\"))
    assert source_lines(image, [0x8000])[0x8000].file == "C:\\firmware/src/small.c"


@pytest.mark.toolchain
@pytest.mark.parametrize("style", ["zlib-gabi", "zlib-gnu"])
@pytest.mark.parametrize(("arch", "prefix"), [("armv7m", "arm-none-eabi"), ("aarch64", "aarch64-linux-gnu")])
def test_compressed_sections_give_the_same_lines(tmp_path, arch, prefix, style):
    path = link(tmp_path, arch, "-g", source=PROGRAM + "".join(f"int f{n}(void) {{ return 1; }}\n" for n in range(40)))
    output_of(f"{prefix}-objcopy", f"--compress-debug-sections={style}", path, tmp_path / "packed.elf")
    image, packed = load(path), load(tmp_path / "packed.elf")
    assert image.section(".debug_line").data not in (tmp_path / "packed.elf").read_bytes()
    assert source_lines(packed, code_addresses(image)) == source_lines(image, code_addresses(image)) != {}


@pytest.mark.toolchain
def test_discarded_functions_give_no_lines_to_flash_at_zero(tmp_path):
    path = build("drivers", "m3", "gcc", "-O1 -g").with_name("full.elf")
    assert re.search(r"set Address to 0\n", tool("readelf", "--debug-dump=rawline", path))
    image = load(path)
    first = min(image.function_names)
    assert source_lines(image, range(first)) == {}
    assert first in source_lines(image, [first])


@pytest.mark.toolchain
def test_a_real_function_at_zero_is_told_from_discarded_ones(tmp_path):
    source = "void shorter(void) {}\n" + PROGRAM
    moved, image = (load(link(tmp_path, "armv7m", "-g", base=base, source=source)) for base in (0x8000, 0))
    expected = {address - 0x8000: line for address, line in source_lines(moved, code_addresses(moved)).items()}
    assert 0 in expected
    assert source_lines(image, code_addresses(image)) == expected


@pytest.mark.toolchain
def test_code_that_is_copied_has_lines_at_both_addresses(small):
    copied = replace(
        small, segments=tuple(replace(part, load_address=part.run_address + 0x1000) for part in small.segments)
    )
    lines = source_lines(copied, [0x8000, 0x9000])
    assert lines[0x8000] == lines[0x9000]


def test_no_library_is_imported_without_debug_sections(sample):
    script = (
        "import sys, pathlib; from casehard.image import files, source_lines;"
        "print(source_lines.source_lines(files.load(pathlib.Path(sys.argv[1])), [0]), 'elftools' in sys.modules)"
    )
    assert output_of(sys.executable, "-c", script, sample) == "{} False\n"


@pytest.mark.toolchain
def test_crafted_sections_are_given_up(small):
    start = small.section(".debug_line").data[:30]  # up to the format of the directories
    unit = small.section(".debug_info").data
    endless_string = b"x" * 200_000 + b"\0"
    bomb = struct.pack("<III", 1, 1 << 24, 1) + zlib.compress(bytes(1 << 24))
    crafted = {
        "has no name": with_section(small, ".debug_line", start + b"\0\xff\xff\xff\xff\xff\x7f"),
        "does not end": with_section(small, ".debug_abbrev", b"\xff" * 100_000),
        "over and over": with_section(with_section(small, ".debug_info", unit * 500), ".debug_str", endless_string),
        "expands too far": with_section(small, ".debug_line", bomb, flags=0x800),
    }
    for cause, image in crafted.items():
        with pytest.raises(Exception, match=cause):
            list(dwarf.line_programs(image))
        assert source_lines(image, [0x8000]) == {}


@pytest.mark.toolchain
@settings(max_examples=300)
@given(
    name=st.sampled_from(["info", "abbrev", "line", "line", "line_str", "str_offsets"]),
    changes=st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_damaged_debug_information_is_no_error(small, name, changes):
    data = bytearray(small.section(f".debug_{name}").data)
    for position, value in changes:
        data[position % len(data)] = value
    lines = source_lines(with_section(small, f".debug_{name}", bytes(data)), [0x8000, 0x8004])
    assert lines.keys() <= {0x8000, 0x8004}
    assert all(isinstance(line.file, str) and line.line > 0 for line in lines.values())
