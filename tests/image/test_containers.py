import random
import struct
import zlib
from dataclasses import replace

import pytest

from casehard.image.files import parse
from casehard.image.image import bare_image
from casehard.image.writers import write_image
from casehard.model.errors import InputError
from tests.image.support import runs, suffixed

FAMILY, PAGE = 0xADA5_2840, bytes(range(256))
LPC_HEADER = b"\xda\xff\x01\x00" + b"\xff" * 12


def block(address, data, number=0, total=1, flags=0x2000, family=FAMILY, tail=b""):
    header = struct.pack("<8I", 0x0A32_4655, 0x9E5D_5157, flags, address, len(data), number, total, family)
    return header + (data + tail).ljust(476, b"\0") + struct.pack("<I", 0x0AB1_6F30)


def dfuse(*targets, counted=0):
    body = b""
    for setting, elements in enumerate(targets):
        data = b"".join(struct.pack("<II", address, len(content)) + content for address, content in elements)
        body += struct.pack("<6sBI255sII", b"Target", setting, 1, b"ST...", len(data), len(elements)) + data
    return struct.pack("<5sBIB", b"DfuSe", 1, 11 + len(body) + counted, len(targets)) + body


TWO_PAGES = block(0x1000, PAGE, 0, 2) + block(0x1100, PAGE, 1, 2)
TARGETS = [(0x0800_0000, PAGE), (0x0800_0100, b"next")], [(0x1FFF_F800, b"\xa5\x5a")]
FILES = {
    "UF2": TWO_PAGES,
    "UF2, far word": block(0x1000, PAGE, 0, 2) + block(0x1000_1014, b"UICR", 1, 2),
    "UF2, no family": block(0x1000, PAGE, flags=0, family=0),
    "UF2, tags": block(0x1000, PAGE, flags=0xA000, tail=b"\x08\xbc\xc7\x9f1.2\0"),
    "UF2, comment": block(0x1000, PAGE, 0, 2) + block(0, b"source", 1, 2, flags=1, family=0),
    "UF2, two families": block(0x10FF_FF00, PAGE, 0, 2, family=7) + TWO_PAGES,
    "DFU": suffixed(PAGE),
    "DFU, long suffix": suffixed(PAGE, b"more"),
    "DFU, LPC": suffixed(LPC_HEADER + PAGE),
    "DFU, LPC header added last": LPC_HEADER + suffixed(PAGE),
    "DfuSe": suffixed(dfuse(*TARGETS)),
    "DfuSe, suffix counted": suffixed(dfuse(*TARGETS, counted=16)),
}


def read(data):
    return parse(data, "a", raw_base=0x1000)


def rewritten(data, more):
    image = read(data)
    segments = bare_image("", "", runs(image) | more).segments
    return write_image(replace(image, segments=segments), image.format, image)


@pytest.mark.parametrize("name", FILES)
def test_an_unchanged_file_comes_out_as_it_went_in(name):
    assert rewritten(FILES[name], {}) == FILES[name]


def test_what_the_files_load():
    assert runs(read(FILES["UF2, comment"])) == runs(read(FILES["DFU, LPC"])) == {0x1000: PAGE}
    assert runs(read(FILES["DfuSe"])) == {0x0800_0000: PAGE + b"next", 0x1FFF_F800: b"\xa5\x5a"}
    mixed = read(FILES["UF2, two families"])
    assert runs(mixed) == {0x1000: 2 * PAGE}
    assert "family 0xada52840" in mixed.assumptions[0]


def test_new_bytes_go_into_whole_uf2_pages():
    pages = block(0x1000, PAGE, 0, 3), block(0x1100, b"\xffnew".ljust(256, b"\xff"), 1, 3)
    assert rewritten(FILES["UF2, far word"], {0x1101: b"new"}) == b"".join(pages) + block(0x1000_1014, b"UICR", 2, 3)


def test_a_uf2_md5_is_dropped():
    assert rewritten(block(0, PAGE, flags=0x6000, tail=bytes(196) + b"m" * 24), {}) == block(0, PAGE)


def test_new_bytes_join_the_dfuse_target_below_them():
    grown = suffixed(dfuse([*TARGETS[0], (0x0800_4000, b"new")], TARGETS[1]))
    assert rewritten(FILES["DfuSe"], {0x0800_4000: b"new"}) == grown


def test_an_lpc_header_counts_the_new_length():
    grown = b"\xda\xff\x03\x00" + LPC_HEADER[4:] + suffixed(4 * PAGE)
    assert rewritten(FILES["DFU, LPC header added last"], {0x1100: 3 * PAGE}) == grown


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TWO_PAGES[:700], "cut short: its last UF2 block has 188"),
        (TWO_PAGES[:512] * 2, "cut short: it has 1 of its 2"),
        (TWO_PAGES[:-1] + b"x", "block 1: .*magic"),
        (block(0, b"ab", 0, 2) + block(1, b"X", 1, 2), "block 1: it puts 58 at 0x00000001, where an earlier"),
        (block(0xFFFF_FFFF, b"ab"), "past 32-bit"),
        (block(0, b"text", flags=0x1000), "no UF2 block is for flash"),
        (b"x" + suffixed(PAGE)[1:], "CRC in the DFU suffix is wrong"),
        (suffixed(b""), "nothing else"),
        (dfuse(*TARGETS), "cut short: it does not end in a DFU suffix"),
        (suffixed(dfuse(*TARGETS)[:-1]), "cut short or damaged: an element"),
        (suffixed(dfuse(*TARGETS) + b"xy"), "2 bytes follow"),
        (suffixed(dfuse([(0, b"ab"), (1, b"X")])), "where an earlier"),
        (suffixed(b"\xe5" + LPC_HEADER[1:] + PAGE), "encrypted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        read(data)


@pytest.mark.parametrize("name", ["a.uf2", "a.dfu"])
def test_a_file_named_like_a_container_is_never_raw(name):
    with pytest.raises(InputError, match="the file lacks"):
        parse(PAGE, name, raw_base=0)


def test_a_large_element_is_read():
    assert runs(read(suffixed(dfuse([(3, 8192 * PAGE)])))) == {3: 8192 * PAGE}


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_an_input_error_or_can_be_written_again(name):
    generator, refused = random.Random(name), 0
    for _ in range(150):
        data = bytearray(FILES[name])
        for _ in range(generator.randint(1, 3)):
            at = (generator.choice([0, 274, 512, 548, -16]) + generator.randrange(32)) % len(data)
            data[at : at + generator.choice([1, 1, 1, 1, 0, 4])] = [generator.choice([0, 1, 0x20, 0x80, 0xFF])]
        if "UF2" not in name and generator.random() < 0.8:  # or the CRC would stop nearly all
            data[-4:] = struct.pack("<I", ~zlib.crc32(data[:-4]) & 0xFFFF_FFFF)
        try:
            image = read(bytes(data))
        except InputError:
            refused += 1
            continue
        assert read(write_image(image, image.format, image)).segments == image.segments
    assert 0 < refused < 150
