import random
import re
import subprocess
from pathlib import Path

import pytest

import casehard
from casehard import InputError, Options, Range
from casehard.linker_scripts.memories import with_memories
from casehard.linker_scripts.reader import read_script
from tests.support import casehard_command, manifest_of

VENDOR = Path(__file__).parents[2] / "corpus/firmware/vendor/stm32f405.ld"
SCRIPT = """/* MEMORY { OLD : o = 0, l = 1 } */
OUTPUT_FORMAT("elf32-littlearm", "elf32-bigarm", "elf32-littlearm")
SEARCH_DIR(.) # a comment
BOOT = DEFINED(BOOT) ? BOOT : 0x4000;
TOTAL = 1M; TOTAL -= 2 * 4k;
HEAP = DEFINED(TOTAL) ? 010 : missing;
PROVIDE(TOTAL = 5);
MEMORY
{
  m_interrupts (RX) : ORIGIN = 0x08000000, LENGTH = BOOT
  FLASH (rxai!w) : org = ORIGIN(m_interrupts) + LENGTH(m_interrupts), len = TOTAL - BOOT /* the rest */
  INCLUDE "ram.ld"
  empty : o = 0x60000000, l = 0
}
REGION_ALIAS("DATA", RAM);
MEMORY { ccm-1 : ORIGIN = 1 << 28 | 3 & ~3 LENGTH = MAX(LENGTH(DATA) / 2, 1K) + -7 / 2 + -7 % 4 + 6 }
MEMORY { odd (w) : o = ALIGN(0x30000001, 0x10K), l = $ff + 10h + 101b + (HEAP == 8 && !0) + (1 < 2 ? 2 : 3) }
SECTIONS { .text : { lib/*.o(.text) *(.text*)/* } */ } > FLASH }
last = SIZEOF(.text) + ADDR(.text);
ASSERT(1, "a ) in text")
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "ram.ld").write_text("RAM (xrw) : ORIGIN = 0x20000000, LENGTH = 128K\n")

    def write(text):
        (tmp_path / "part.ld").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "part.ld"

    return write


def spans(path):
    return {region.name: region.span for region in read_script(path).regions}


@pytest.mark.toolchain
@pytest.mark.parametrize("text", [SCRIPT, VENDOR.read_text()], ids=["idioms", "vendor"])
def test_the_regions_are_those_that_ld_finds(script, tmp_path, text):
    path = script(text)
    subprocess.run(["arm-none-eabi-as", "-o", "empty.o"], input=b"", cwd=tmp_path, check=True)
    subprocess.run(["arm-none-eabi-ld", "-T", path, "-e0", "-Map=map", "empty.o"], cwd=tmp_path, check=True)
    table = (tmp_path / "map").read_text().partition("Memory Configuration")[2].partition("*default*")[0]
    rows = re.findall(r"^(\S+) +0x(\w+) +0x(\w+)", table, re.MULTILINE)
    assert spans(path) == {name: Range(int(at, 16), int(at, 16) + int(size, 16)) for name, at, size in rows}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_script_from_windows_reads_the_same(script, encoding):
    expected = spans(script(SCRIPT))
    assert spans(script(f"/* \xa9 */{SCRIPT}".replace("\n", "\r\n").encode(encoding))) == expected


@pytest.mark.parametrize(
    ("head", "origin", "kind"),
    [
        ("a (rx)", 0x2000_0000, "flash"),
        ("a (rxai!w)", 0x2000_0000, "flash"),
        ("a (wxa!ri)", 0, "ram"),
        ("FLASH (rwx)", 0, "flash"),
        ("EEPROM (rw)", 0x0808_0000, "flash"),
        ("ITCM", 0, "ram"),
        ("BOOT_RAM", 0, "ram"),
        ("program", 0x8000_0000, "flash"),
        ("a", 0x0800_0000, "flash"),
        ("a", 0x2000_0000, "ram"),
        ("IDT_LIST (wx)", 0xFFFF_0000, None),
    ],
)
def test_attributes_then_names_then_addresses_tell_the_kind(script, head, origin, kind):
    options = with_memories(Options(), script(f"MEMORY {{ {head} : o = {origin}, l = 1K }}"))
    found = {name: getattr(options, name) for name in ("flash", "ram") if getattr(options, name)}
    assert found == ({kind: (Range(origin, origin + 1024),)} if kind else {})


def test_given_ranges_win_and_settle_a_region(script):
    path = script("MEMORY { a : o = 0x80000000, l = 1K  rom : o = 0, l = 1K  ram : o = 1M, l = 1K }")
    ram = (Range(0x8000_0000, 0x8000_1000),)
    options = with_memories(Options(ram=ram), path)
    assert (options.flash, options.ram) == ((Range(0, 1024),), ram)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MEMORY {\n a : o = 0x80000000, l = 1K }", "line 2: cannot tell whether a is flash or RAM"),
        ("MEMORY {\r\n\r\n a : o = 0, l = size }", "line 3: cannot work out the LENGTH of a: the symbol size"),
        ("x = SIZEOF(.a);\nMEMORY { a : o = x, l = 1 }", "line 2: .*only the linker can work out SIZEOF"),
        ("MEMORY { a : o = ORIGIN(b), l = 1 }", "no earlier region is called b"),
        ("MEMORY { a : o = 0, l = 1 / 0 }", "divides by zero"),
        ("MEMORY { a : o = 0, l = 64KB }", "64KB is not a number"),
        ("MEMORY { a : o = 0, l = 1K - 2K }", "negative length"),
        ("MEMORY { a : o = 0, l = 1 a : o = 1, l = 1 }", "already a region a"),
        ("MEMORY { rom : o = 0, l = 2 ram : o = 1, l = 1 }", "the RAM ram overlaps the flash rom"),
        ("x = 1; MEMORY { a : o = 0, l = x } x = 2;", "x changes after a region has used it"),
        ("MEMORY { a : o = 0, l = 1", "not the end of the file"),
        ("\n/* MEMORY", "line 2: the comment never ends"),
        ("SECTIONS {", "never closed"),
        ("SECTIONS { }", "no MEMORY block"),
        ('#include "sizes.h"', "C preprocessor"),
        ("define symbol start = 0;", "as in a script for GNU ld"),
        ("INCLUDE absent.ld", "line 1: cannot find 'absent.ld'"),
        ("INCLUDE part.ld", "include itself"),
        ("\x7fELF\0", "binary file"),
        pytest.param("x = " + "(" * 5000, "nests more than", id="brackets"),
        pytest.param("x = " + "1 ? 1 : " * 5000, "nests more than", id="choices"),
        pytest.param(" " * (2 << 20), "1 MB", id="large"),
    ],
)
def test_a_bad_script_is_named_with_its_fault(script, text, message):
    with pytest.raises(InputError, match=f"part.ld: .*{message}"):
        with_memories(Options(), script(text))


def test_a_mutated_script_is_read_or_rejected(script):
    chance, words, outcomes = random.Random(1), re.findall(r"\w+|\W", SCRIPT), set()
    for _ in range(400):
        mutated = list(words)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(mutated))
            mutated[at : at + chance.randint(0, 3)] = chance.choice([*words, "9" * 5000, chr(chance.randrange(999))])
        try:
            outcomes.add(type(with_memories(Options(), script("".join(mutated)))))
        except InputError:
            outcomes.add(InputError)
    assert outcomes == {Options, InputError}


def test_the_option_and_the_policy_give_the_memories(script, sample, tmp_path):
    path, output = script("MEMORY { FLASH (rx) : o = 0x08000000, l = 512K INCLUDE ram.ld }"), tmp_path / "out.elf"
    policy = tmp_path / "policy.toml"
    policy.write_text('version = 1\nextends = "hardened"\n[target]\nlinker-script = "part.ld"\n')
    casehard.harden(sample, output, policy=policy)
    memory = manifest_of(output).memory
    assert (memory.flash, memory.ram) == ((Range(0x0800_0000, 0x0808_0000),), (Range(0x2000_0000, 0x2002_0000),))
    assert "0x08000000:0x80000" in casehard_command("init", sample, "--linker-script", path).stdout
    path.write_text("MEMORY {")
    for words in (["verify", output], ["gadgets", output], ["check", output], ["diff", sample, output]):
        done = casehard_command(*words, "--policy", policy)
        assert (done.exit_code, "part.ld: line 1" in done.stderr) == (2, True)


@pytest.mark.parametrize("name", ["part.ld", "ram.ld"])
@pytest.mark.parametrize("command", [("harden", "-o"), ("inspect", "--report")])
def test_no_output_replaces_a_script(script, sample, tmp_path, command, name):
    path = script(SCRIPT)
    before = (tmp_path / name).read_bytes()
    done = casehard_command(*command, tmp_path / name, sample, "--linker-script", path)
    assert (done.exit_code, "it would replace" in done.stderr) == (2, True)
    assert (tmp_path / name).read_bytes() == before
