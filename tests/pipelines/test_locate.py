import subprocess
import zlib

import pytest

import casehard
from casehard.image.files import load
from casehard.model.address_map import SECTION, AddressMap, Place
from corpus.boards import BOARDS
from corpus.build import build
from corpus.options import options_for
from tests.support import as_json, casehard_command


@pytest.fixture(params=["m3", "rv32"])
def pair(request, rewritten):
    original, output = rewritten(request.param)
    return request.param, original, output


def address_of(path, name):
    symbol = next(symbol for symbol in load(path).symbols if symbol.name == name)
    return symbol.value & ~1


def map_of(path):
    return AddressMap.from_bytes(load(path).section(SECTION).data)


@pytest.mark.toolchain
@pytest.mark.parametrize("pair", ["m3"], indirect=True)
def test_a_function_leads_to_its_old_address_and_line(pair):
    board, original, output = pair
    old = address_of(original, "large_frame")
    found = as_json("locate", output, hex(address_of(output, "large_frame")), "--original", original)
    assert (found["original_address"], found["function_address"], found["name"]) == (old, old, "large_frame")
    line = subprocess.check_output([BOARDS[board].tool("addr2line"), "-e", original, hex(old)], text=True)
    assert line.split()[0] == "{file}:{line}".format(**found["source"])
    assert casehard.locate(output, found["address"]).source is None


@pytest.mark.toolchain
def test_unpatched_instructions_are_the_ones_that_the_map_names(pair):
    """Branches and literal loads are encoded anew, so not all bytes agree."""
    _, original, output = pair
    before, after, addresses = load(original), load(output), map_of(output)
    assert addresses.new == sorted(addresses.new)
    rows = [(new, old) for new, old in dict(zip(addresses.new, addresses.old, strict=True)).items() if old % 2 == 0]
    assert sum(after.read(new, 2) == before.read(old, 2) for new, old in rows) > 0.7 * len(rows) > 1000


@pytest.mark.toolchain
def test_what_is_not_moved_code_says_what_it_is(pair):
    _, original, output = pair
    areas = {area.place: area for area in map_of(output).areas}
    for place in (Place.PIN, Place.LABEL, Place.ROUTINE):
        assert casehard.locate(output, areas[place].start).place is place
    pin = casehard.locate(output, areas[Place.PIN].start)
    assert pin.name == load(original).function_names[pin.original_address]
    text = casehard_command("locate", output, address_of(output, "__casehard_boot")).stdout
    assert text.endswith("is a routine that hardening added\n  in       boot\n")
    variable = casehard.locate(output, address_of(original, "tiny") + 4)
    assert (variable.place, variable.name, variable.original_address) == (Place.UNMOVED, "tiny", variable.address)


def test_a_hex_file_is_located_through_its_companion_elf(sample, tmp_path):
    casehard.harden(sample, tmp_path / "out.hex")
    addresses = map_of(tmp_path / "out.hex.elf")
    found = casehard.locate(tmp_path / "out.hex", addresses.new[0], original=sample)
    assert found.name == f"function_{found.original_address:08x}"
    (tmp_path / "out.hex.elf").unlink()
    with pytest.raises(casehard.InputError, match="lies beside it"):
        casehard.locate(tmp_path / "out.hex", addresses.new[0])


@pytest.mark.toolchain
def test_a_masked_image_gives_nothing_away(tmp_path):
    options = options_for("rv32", passes=("instruction-masking",), key=tmp_path / "device.key")
    casehard.harden(build("pointers", "rv32"), tmp_path / "masked.elf", options)
    assert not {SECTION, ".debug_frame"} & {section.name for section in load(tmp_path / "masked.elf").sections}


@pytest.mark.toolchain
@pytest.mark.parametrize("pair", ["m3"], indirect=True)
def test_bad_input_is_named(pair, sample):
    _, original, output = pair
    for words, cause in [
        ((original, "0x100"), "no address map"),
        ((output, "0x70000000"), "holds nothing at 0x70000000"),
        ((output, "main"), "not a number"),
        ((output, "0x100", "--original", sample), "other code"),
    ]:
        done = casehard_command("locate", *words)
        assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "cut short"),
        (b"\x02", "version 2"),
        (b"\x01rubbish", "damaged"),
        (b"\x01" + zlib.compress(bytes(1 << 22)), "expands too far"),
        (b"\x01" + zlib.compress(b"[" * 100_000), "damaged"),
        (b"\x01" + zlib.compress(b'{"new": [1], "old": [], "old_code": []}'), "do not agree"),
        (b"\x01" + zlib.compress(b'{"new": ["1"], "old": [1], "old_code": []}'), "no number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_map_is_bad_input(data, cause):
    with pytest.raises(casehard.InputError, match=cause):
        AddressMap.from_bytes(data)
