"""Only firmware that reads its own code is refused for that, and not all that names the first address of flash."""

import subprocess
from dataclasses import replace

import pytest

import casehard
from casehard.image.files import load
from casehard.model.evidence import Evidence
from casehard.model.exempt import ExemptCode
from casehard.model.ranges import Range
from casehard.rewriter.thumb.lift import lift
from tests.support.programs import cortex_m

pytestmark = pytest.mark.toolchain

PRELUDE = """
#define OPAQUE __attribute__((noipa))
typedef unsigned word;
extern const word start[], end[];
word table[48], result;
volatile word unknown;
OPAQUE void copy(void *to, const void *from, word size) { while (size--) *(char *)to++ = *(const char *)from++; }
OPAQUE word sum(word seed, const word *from, word size) { for (; size; size -= 4) seed += *from++; return seed; }
OPAQUE word divide(word number, word by) { word n = 0; while (number >= by) number -= by, n += unknown; return n; }
OPAQUE void set_table(word base, word offset) { while (unknown) {} *(volatile word *)0xe000ed08 = base | offset; }
OPAQUE word hand_on(const word *from, word size) { return sum(1, from, size) + 1; }
OPAQUE void work(void);
void reset(void) { for (;;) work(); }
void fault(void) { for (;;) {} }
__attribute__((section(".vectors"))) void (*const vectors[48])(void) = {(void *)0x20008000, reset, [2 ... 47] = fault};
const char filling[4096] = {1};
"""
SCRIPT = """SECTIONS { .text 0x08000000 : { start = .; *(.vectors) *(.text*) *(.rodata*) }
.data 0x20000000 : AT(ADDR(.text) + SIZEOF(.text)) { *(.data*) } end = LOADADDR(.data) + SIZEOF(.data);
.bss : { *(.bss*) } }"""

HARMLESS = {
    "vectors by a loop": "void work(void) { for (int i = 0; i < 48; i++) ((volatile word *)table)[i] = start[i]; }",
    "vectors by a call": "void work(void) { copy(table, start, sizeof table); }",
    "VTOR": "void work(void) { set_table((word)start, 0); }",
    "an LPC's sum": "void work(void) { result = sum(0, start, 32); }",
    "a division": "void work(void) { result = divide(0x08000000, unknown); }",
    "one vector": "const word *volatile in_use = start; void work(void) { result = in_use[unknown]; }",
    "settings": "void work(void) { copy(table, (char *)start + unknown, unknown); }",
}
SELF_TESTS = {
    "a loop": "void work(void) { for (const word *at = start; at < end; at++) result ^= *at; }",
    "the first kilobyte": "void work(void) { result = sum(1, start, 1024); }",
    "an index": "void work(void) { for (word i = 0; i < unknown; i++) result += start[i]; }",
    "a call": "void work(void) { result = sum(1, start, (word)end - (word)start); }",
    "two calls": "void work(void) { result = hand_on(start, unknown); }",
    "in blocks": "void work(void) { for (const word *at = start; at < end; at += 16) result = sum(result, at, 64); }",
    "into a CRC unit": "void work(void) { for (int i = 0; i < 1100; i++) *(volatile word *)0x40023000 = start[i]; }",
    "a step at a time": "const word *next = start; void work(void) { if (next < end) result += *next++; }",
    "a block at a time": """const word *next; OPAQUE void step(void) { result = sum(result, next, 64); next += 16; }
        void work(void) { if (next >= end || !next) next = start; step(); }""",
}


def lifted(source, flags, folder):
    (folder / "link.ld").write_text(SCRIPT)
    command = ["arm-none-eabi-gcc", *flags.split(), "-w", "-nostdlib", "-ffreestanding", "-Tlink.ld", "-xc", "-"]
    subprocess.run([*command, "-Wl,-ereset", "-s"], input=PRELUDE + source, text=True, cwd=folder, check=True)
    return lift(load(folder / "a.out"), "armv7m", ExemptCode(), Evidence())


BUILDS = pytest.mark.parametrize("flags", ["-mcpu=cortex-m3 -O2", "-mcpu=cortex-m0 -Os", "-mcpu=cortex-m3 -O0"])


@BUILDS
@pytest.mark.parametrize("habit", HARMLESS)
def test_naming_the_start_of_flash_is_no_obstacle(habit, flags, tmp_path):
    program = lifted(HARMLESS[habit], flags, tmp_path)
    assert program.obstacles == []
    assert any("copy its vector table" in note for note in program.notes) == habit.startswith("vectors")


@BUILDS
@pytest.mark.parametrize("habit", SELF_TESTS)
def test_a_self_test_is_refused_by_name(habit, flags, tmp_path):
    reasons = [refusal.reason for refusal in lifted(SELF_TESTS[habit], flags, tmp_path).obstacles]
    assert reasons
    assert all("reads its own image" in reason for reason in reasons)


def test_the_boot_test_shows_a_self_test_whose_pointer_cannot_be_followed(tmp_path):
    path = cortex_m(tmp_path / "in.elf", main="1: ldr r1, [r0], #4; cmp r1, #0; bne 1b; .rept 2000; nop; .endr; bx lr")
    image = load(path)
    site = next(function.address for function in casehard.inspect(path).functions if function.name == "main")

    def reasons(size):
        evidence = replace(Evidence(), reads={site: (Range(0x0800_0000, 0x0800_0000 + size),)})
        return [refusal.reason for refusal in lift(image, "armv7m", ExemptCode(), evidence).obstacles]

    assert reasons(1024) == []  # a generous copy of the vectors
    assert "reads its own image" in reasons(4000)[0]
