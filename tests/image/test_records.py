import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casehard.image import records
from casehard.image.elf import PF_R, PF_X
from casehard.image.files import load, parse
from casehard.image.image import MOST_LOADED, Segment
from casehard.image.intel_hex import write_intel_hex
from casehard.model.errors import InputError
from corpus.build import build
from tests.image.support import END, MICROPYTHON, ihex, read, runs, srec
from tests.support import tool


def as_hex(pieces):
    pairs = ((ihex(4, 0, (at >> 16).to_bytes(2, "big")), ihex(0, at & 0xFFFF, data)) for at, data in pieces)
    return [*(line for pair in pairs for line in pair), END]


def as_srec(pieces):
    return [srec(0, 0, b"name"), *(srec(3, at, data) for at, data in pieces), srec(5, len(pieces)), srec(7, 0x101)]


PIECES = [(0x0800_0000, b"\xab\xcd\xef" * 5), (0x0800_000F, b"more"), (0x2000_0000, b"apart")]
EITHER_FORMAT = pytest.mark.parametrize("write", [as_hex, as_srec])


@pytest.mark.toolchain
@pytest.mark.parametrize("base", [0, 0xE_F000, 0xF_F000, 0x0800_F000])
@pytest.mark.parametrize(("target", "name"), [("ihex", "hex"), ("srec", "srec")])
def test_objcopys_output_reads_like_its_input(tmp_path, target, name, base):
    elf = build("idioms", "stm32")
    distance = base - 0x0800_0000
    tool("objcopy", "-O", target, f"--change-addresses={distance}", elf, tmp_path / "out")
    image, original = load(tmp_path / "out"), load(elf)
    assert (image.format, image.arch, image.sections, image.symbols) == (name, None, (), ())
    assert image.entry == original.entry + distance
    assert image.executable == image.loaded
    assert {(part.flags, part.load_address - part.run_address) for part in image.segments} == {(PF_R | PF_X, 0)}
    for section in original.sections:
        if section.load_address is not None:
            wanted = original.read(section.load_address, section.size)
            assert image.read(section.load_address + distance, section.size) == wanted


@pytest.mark.toolchain
def test_micropython_reads_as_objcopy_reads_it(tmp_path):
    tool("objcopy", "-I", "ihex", "-O", "elf32-littlearm", MICROPYTHON, tmp_path / "out.o")
    tool("objcopy", "-I", "ihex", "-O", "srec", MICROPYTHON, tmp_path / "out.srec")
    image, converted = load(MICROPYTHON), load(tmp_path / "out.srec")
    assert (image.segments, image.entry) == (converted.segments, converted.entry)
    assert image.entry == image.number(4)
    assert image.segments[0].data[:0x8000] in (tmp_path / "out.o").read_bytes()


def test_a_segment_wraps_at_64_kb_and_a_linear_address_at_4_gb():
    across = ihex(0, 0xFFFE, b"abcd")
    assert runs(read(ihex(2, 0, b"\x12\x34"), across, END)) == {0x12340: b"cd", 0x2233E: b"ab"}
    assert runs(read(ihex(2, 0, b"\x12\x34"), ihex(4, 0, b"\0\1"), across, END)) == {0x1FFFE: b"abcd"}
    assert runs(read(ihex(4, 0, b"\xff\xff"), across, END)) == {0: b"cd", 0xFFFF_FFFE: b"ab"}


def test_the_entry_is_the_first_start_record_or_else_the_first_byte():
    data = ihex(0, 0x40, b"ab")
    assert read(data, ihex(3, 0, b"\x12\x34\x00\x05"), END).entry == 0x12345
    assert read(data, ihex(5, 0, b"\x08\0\0\1"), END, ihex(5, 0, b"\x09\0\0\1"), END).entry == 0x0800_0001
    assert read(srec(2, 0x40, b"ab"), srec(6, 1), srec(8, 0x123456)).entry == 0x123456
    assert read(data, END).entry == read(srec(1, 0x40, b"ab")).entry == 0x40


def test_joined_files_are_read_whole():
    first, second = {0x0800_0000: b"boot"}, {0x100: b"main"}
    assert runs(read(*as_hex(first.items()), "\x1a\ufeff" + ihex(0, 0x100, b"main"), END)) == first | second
    assert runs(read(*as_srec(first.items()), *as_srec(second.items()))) == first | second


UNTIDY = {
    "UTF-8 mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16, no mark": lambda text: text.encode("utf-16-le"),
    "UTF-16 and a lone Ctrl-Z": lambda text: text.encode("utf-16") + b"\x1a",
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blanks": lambda text: ("\n\n " + text.replace("\n", " \t\n \n\t")).encode(),
    "Ctrl-Z": lambda text: text.rstrip().encode() + b"\x1a",
    "NULs": lambda text: text.encode() + bytes(1001),
    "lower case": lambda text: text.lower().encode(),
}


@EITHER_FORMAT
@pytest.mark.parametrize("form", UNTIDY)
def test_an_untidy_file_reads_like_a_clean_one(write, form):
    lines = write(PIECES)
    assert parse(UNTIDY[form]("\n".join(lines) + "\n"), "image.bin") == read(*lines)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (":020000006162FF", "checksum is FF, but should be 3B"),
        (":0300000061623A", "length as 3 bytes, but has 2"),
        (":0200000061623", "odd number of digits"),
        (":0200", "cut short"),
        (":02000000616G3B", "'G' is not a hex digit"),
        (":0200\x1b00061623B", r"'\\x1b' is not a hex digit"),
        ("0200000061623B", "starts with ':'"),
        (ihex(6, 0, b""), "type 06 is unknown"),
        (ihex(4, 0, b"\1"), "length of 2 bytes, not 1"),
        (ihex(0, 0x11, b"bX"), "58 at 0x00000012, where an earlier record"),
        (ihex(0, 0x20, b"last"), "no end record"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_bad_hex_record_names_its_line(bad, cause, newline):
    with pytest.raises(InputError, match=f"^image.bin: line 3: .*{cause}"):
        read(newline.join([ihex(0, 0x10, b"abc"), "", bad, ""]))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("S10500006162FF", "checksum is FF, but should be 37"),
        ("S1060000616236", "length as 6 bytes, but has 5"),
        ("S10200FD", "at least 3 bytes, not 2"),
        ("S105000061O237", "'O' is not a hex digit"),
        ("S", "unknown"),
        (END, "starts with 'S'"),
        (srec(4, 0), "'S4' is unknown"),
        (srec(5, 2), "counts 2 data records, but there are 1"),
        (srec(3, 0xFFFF_FFFF, b"ab"), "past 32-bit addresses"),
        (srec(1, 0x0F, b"-X"), "58 at 0x00000010"),
    ],
)
def test_a_bad_s_record_names_its_line(bad, cause):
    with pytest.raises(InputError, match=f"^image.bin: line 2: .*{cause}"):
        read(srec(1, 0x10, b"abc"), bad, srec(9, 0))


def test_data_after_an_end_record_needs_an_end_record_too():
    with pytest.raises(InputError, match=r"line 3: .*no end record"):
        read(ihex(0, 0, b"ab"), END, ihex(0, 2, b"cd"))


@pytest.mark.parametrize("comment", ["; release 3", "# built at 12:00", "// sha1: " + "5a" * 20, ";"])
def test_a_hex_file_may_have_comments(comment):
    first, *rest = as_hex(PIECES)
    assert read(comment, f"{first} {comment}", comment, *rest, comment) == read(first, *rest)


@pytest.mark.parametrize("hidden", [";" + ihex(0, 2, b"cd"), ";" + ihex(0, 2, b"cd")[1:]])
def test_a_record_is_not_lost_in_a_comment(hidden):
    with pytest.raises(InputError, match="line 2: a comment holds a record"):
        read(ihex(0, 0, b"ab"), hidden, END)


def test_anything_may_follow_the_end_record_and_its_records_are_written_again():
    symbols = [ihex(4, 0, b"\x08\0"), ihex(0xFE, 0x100, b"serial_number"), ihex(0x0E, 0, b"source")]
    text = "\n".join([*as_hex(PIECES), "Signed-off: release 3", *symbols, ""]).encode()
    image = parse(text + bytes(range(256)), "image.hex")
    assert image.segments == read(*as_hex(PIECES)).segments
    assert write_intel_hex(image, image).decode().split()[-4:] == [END, *symbols]


def test_a_file_that_was_appended_behind_notes_is_read_and_checked():
    lines = [ihex(0, 0, b"ab"), END, "second part", ihex(0x0E, 0, b"notes")]
    assert runs(read(*lines, ihex(0, 2, b"cd"), END)) == {0: b"abcd"}
    with pytest.raises(InputError, match="line 5: the checksum"):
        read(*lines, ihex(0, 2, b"cd")[:-2] + "00", END)


def test_a_universal_hex_is_not_taken_for_one_image():
    with pytest.raises(InputError, match=r"line 2: .*Universal Hex"):
        read(ihex(4, 0, b"\0\0"), ihex(0x0A, 0, b"\x99\0\xc0\xde"), ihex(0, 0, b"ab"), END)


def test_what_a_file_loads_is_limited():
    apart = [srec(3, 2 * number, b"x") for number in range(records.MOST_RANGES + 1)]
    assert len(read(*apart[1:]).segments) == records.MOST_RANGES
    scattered = [srec(3, number << 12, b"x") for number in range(70_000)]
    for lines in (apart, scattered, [END]):
        with pytest.raises(InputError, match="from 1 byte to 32 MB, in at most 16384 separate ranges"):
            read(*lines)
    memory, block = records.Memory(), bytes(1024)
    for address in range(0, MOST_LOADED + 1, len(block)):
        memory.write(address, block)
    with pytest.raises(InputError, match="loads 33555456 bytes"):
        memory.runs()


@EITHER_FORMAT
@given(st.lists(st.tuples(st.integers(0, 2500), st.integers(1, 250)), min_size=1, max_size=20))
def test_records_may_overlap_and_come_in_any_order(write, spans):
    content, base = random.Random(0).randbytes(3000), 0xFC00
    image = read(*write([(base + at, content[at : at + size]) for at, size in spans]))
    loaded = {start + at: byte for start, data in runs(image).items() for at, byte in enumerate(data)}
    assert loaded == {base + at: content[at] for start, size in spans for at in range(start, start + size)}
    assert len(image.segments) == len(image.loaded)


@EITHER_FORMAT
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2), st.binary(max_size=2)), min_size=1, max_size=3))
def test_a_damaged_file_is_an_input_error_and_never_raw(write, changes):
    data = bytearray("\n".join(write(PIECES)).encode())
    for position, removed, inserted in changes:
        data[position % len(data) : position % len(data) + removed] = inserted
    try:
        image = parse(bytes(data), "image.bin", raw_base=0)
    except InputError:
        return
    assert image.segments == read(*write(PIECES)).segments


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 0xFFFF), st.binary(max_size=4)), max_size=6))
def test_any_records_give_an_image_within_32_bits_or_an_input_error(fields):
    for lines in ([*(ihex(*row) for row in fields), END], [srec(0, 0), *(srec(*row) for row in fields)]):
        try:
            image = read(*lines)
        except InputError:
            continue
        assert image.format != "raw"
        assert 0 <= image.loaded[0].start < image.loaded[-1].end <= 1 << 32


@pytest.mark.parametrize(
    "data",
    [
        b":FpG",
        b"S\x1cpG",
        b"S1\x00\x20" * 9,
        b":" + bytes(99),
        b"\xff\xfe\x00\xd8\x01",
        b"\x80" * 99 + b"\n:00000001FF\n",
    ],
)
def test_a_binary_is_raw_whatever_it_starts_with(data):
    image = parse(data, "folder/image.bin", raw_base=0x1000)
    assert (image.name, image.format, image.arch, image.entry) == ("image.bin", "raw", None, 0x1000)
    assert image.segments == (Segment(0x1000, 0x1000, data, len(data), PF_R | PF_X),)


@pytest.mark.parametrize(
    ("data", "name", "base", "cause"),
    [
        (b"code", "a.bin", None, "a raw image needs --arch and --base, unless it starts with a Cortex-M vector"),
        (b"code", "a.HEX", 0, "does not end in .HEX"),
        (b"code", "a.s19", 0, "does not end in .s19"),
        (b"code", "a.elf", 0, "does not end in .elf"),
        (b"", "a.bin", 0, "empty"),
        (b"\x7fELF\x01", "a.bin", 0, "cut short"),
        (b":0200", "a.bin", 0, "line 1"),
        (b":0G0000040800F2\n", "a.bin", 0, "line 1"),
        (b"built today\n:00000001FF\n", "a.bin", 0, "line 1"),
        (b"code", "a.bin", -1, "outside 64-bit addresses"),
        (b"code", "a.bin", (1 << 64) - 2, "outside 64-bit addresses"),
    ],
)
def test_what_is_not_taken_as_raw(data, name, base, cause):
    with pytest.raises(InputError, match=f"^no/such/{name}: .*{cause}"):
        parse(data, f"no/such/{name}", raw_base=base)


def test_a_raw_image_is_limited():
    with pytest.raises(InputError, match="32 MB"):
        parse(bytes(MOST_LOADED + 1), "a.bin", raw_base=0)


def test_the_content_outranks_the_name_and_the_base(sample):
    assert parse(sample.read_bytes(), "a.hex", raw_base=0).format == "elf"
    assert parse("\n".join(as_srec(PIECES)).encode(), "a.hex", raw_base=0).format == "srec"
