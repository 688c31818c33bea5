import sys
from dataclasses import replace
from pathlib import Path

import pytest

from bench import race
from bench.non_gadgets import CLASSES, Listing, class_of
from bench.peers import U_BOOTS, compare
from bench.stopwatch import Cost, measure
from casehard.image import files
from casehard.model.ranges import Range
from corpus.build import build

# ROPgadget needs ten seconds for all of this image.
PART_OF_RISCV = Range(0x8003_0000, 0x8004_8000)


@pytest.mark.toolchain
@pytest.mark.parametrize("isa", [*U_BOOTS, "thumb"])
def test_only_what_is_no_gadget_is_left_to_ropgadget(isa):
    image = build("coremark") if isa == "thumb" else U_BOOTS[isa]
    comparison = compare(image, isa, PART_OF_RISCV if isa == "rv64" else None)
    assert comparison.unclassified() == {}

    # No class may excuse a real gadget: withhold all of ours, and each must come out unclassified.
    shared = comparison.ours & comparison.theirs.keys()
    assert len(shared) > 500
    assert replace(comparison, ours=frozenset()).unclassified().keys() == shared


EXAMPLES = [
    ("outside-image", "rv64", 2, "0100", "c.jr ra"),
    ("misaligned", "rv64", 1, "008280", "c.jr ra"),
    ("direct-branch", "rv64", 0, "11c1", "c.beqz a0, 4"),
    ("no-transfer", "thumb", 0, "bde81001", "pop.w {r4, r8}"),
    ("passes-transfer", "a32", 0, "000000eb1eff2fe1", "bl #8 ; bx lr"),
    ("passes-trap", "a64", 0, "00000000c0035fd6", "udf #0 ; ret"),
    ("too-long", "thumb", 0, "00bf" * 6 + "7047", "nop ; " * 6 + "bx lr"),
    ("not-an-instruction", "rv64", 0, "016f8280", "c.lui t5, 0 ; c.jr ra"),
    ("unpredictable", "thumb", 0, "bde810c0", "pop.w {r4, lr, pc}"),
    (None, "thumb", 0, "00bf" * 5 + "7047", "nop ; " * 5 + "bx lr"),
    (None, "a32", 0, "0000000b1eff2fe1", "bleq #8 ; bx lr"),
    (None, "rv64", 0, "11c18280", "c.beqz a0, 4"),  # a return follows
]


@pytest.mark.parametrize(("name", "isa", "address", "contents", "text"), EXAMPLES)
def test_class_of_an_example(name, isa, address, contents, text):
    data = bytes.fromhex(contents)
    code = data[address:] if ";" in text else data[address : address + 2].ljust(2)
    assert class_of(isa, files.parse(data, "example.bin", raw_base=0), address, Listing(text, code)) == name


def test_the_manual_explains_every_class():
    manual = (Path(__file__).parents[2] / "docs/gadgets.md").read_text()
    assert [name for name in CLASSES if f"`{name}`" not in manual] == []


def costs(text, json, ropgadget, megabytes=100):
    rows = zip((*race.OURS, "ROPgadget"), (text, json, ropgadget), strict=True)
    return {tool: {isa: Cost(0, cpu, megabytes) for isa, cpu in zip(U_BOOTS, row, strict=True)} for tool, row in rows}


@pytest.mark.parametrize(
    ("measured", "complaints"),
    [
        (costs((2, 1, 1), (2, 1, 1), (1, 2, 6), megabytes=300), []),
        (costs((1, 1, 1), (2.1, 1, 1), (1, 2, 6)), ["JSON takes over 1 s more than ROPgadget on U-Boot a32"]),
        (costs((1, 2, 6), (1, 1, 1), (1, 2, 6)), ["casehard takes no less CPU time"]),
        (costs((1, 1, 1), (1, 1, 1), (1, 2, 6), megabytes=301), ["over 300 MB"] * 6),
    ],
)
def test_each_limit_can_be_missed(measured, complaints):
    for complaint, missed in zip(complaints, race.missed_limits(measured), strict=True):
        assert complaint in missed


def test_rp_takes_part_if_it_is_on_the_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "rp++" not in race.commands("a32")
    assert "not installed" in list(race.table(costs(*[(1, 1, 1)] * 3)))[-1]
    (tmp_path / "rp-lin").touch(mode=0o755)
    assert ["rp++" in race.commands(isa) for isa in U_BOOTS] == [True, True, False]


def test_peak_memory_is_the_command_s_own():
    ballast = b"x" * (100 << 20)
    small, large = (measure([sys.executable, "-c", f"b'x' * {size}"]).megabytes for size in (1, len(ballast)))
    assert small < 50 < 100 < large
