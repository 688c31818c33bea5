"""Small C firmware with no library for QEMU's STM32F405, each with one habit of real start-up code or drivers."""

import subprocess

from corpus.boards import run
from tests.support.programs import convert

FLASH, RAM = 0x0800_0000, 0x2000_0000
_SCRIPT = """
MEMORY {{ FLASH (rx) : ORIGIN = {flash:#x}, LENGTH = 1M  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = {ram} }}
ram_end = ORIGIN(RAM) + LENGTH(RAM);
SECTIONS {{
    .text : {{ KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(4); }} > FLASH
    .data : {{ data_start = .; *(.data*) . = ALIGN(4); data_end = .; }} > RAM AT> FLASH
    data_load = LOADADDR(.data);
    .bss (NOLOAD) : {{ *(.bss.first) *(.bss*) *(.last) . = ALIGN(8); end = .; }} > RAM
}}
"""
_BEFORE = """
#include <stdint.h>
#define OPAQUE __attribute__((noipa))
#define WORD(address) (*(volatile uint32_t *)(address))
extern uint32_t data_load[], data_start[], data_end[], end[], ram_end[];
OPAQUE static void host(int call, const void *argument) {
    register int r0 __asm("r0") = call;
    register const void *r1 __asm("r1") = argument;
    __asm volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
"""
_AFTER = """
#ifndef TOP
#define TOP ram_end
#endif
static volatile int starts;
#ifndef FIRST
#define FIRST ""
#endif
__attribute__((used, noreturn)) void start(void) {
    for (volatile uint32_t *to = data_start, *from = data_load; to < data_end;) *to++ = *from++;
    for (volatile uint32_t *to = data_end; to < end;) *to++ = 0;
    starts++;
    char text[] = "? done\\n";
    text[0] = 'A' + (unsigned)main() % 26;
    host(4, text);
    uint32_t reason[] = {0x20026, 0};
    for (;;) host(0x20, reason);
}
__attribute__((naked)) void reset(void) { __asm(".syntax unified\\n" FIRST "\\n bl start\\n .ltorg"); }
static void unexpected(void) { for (;;) {} }
__attribute__((section(".vectors"), used)) static void *const vectors[16] = {TOP, reset, unexpected, unexpected};
"""


def firmware(folder, source, suffix=".elf", ram="128K", flash=FLASH):
    """Builds the source, which has `main` and may define TOP, the first sp, and FIRST, the reset code's first lines."""
    script, image = folder / "part.ld", folder / "in.elf"
    script.write_text(_SCRIPT.format(ram=ram, flash=flash))
    flags = ["-mcpu=cortex-m3", "-Os", "-s", "-w", "-ffreestanding", "-nostdlib", "-T", script, "-e", "reset"]
    command = ["arm-none-eabi-gcc", *flags, "-xc", "-", "-o", image]
    subprocess.run(command, input=_BEFORE + source + _AFTER, text=True, check=True)
    if suffix == ".elf":
        return image
    return convert(image, "ihex" if suffix == ".hex" else "binary", folder / f"bare{suffix}")


def assert_same(folder, output):
    before, after = run(folder / "in.elf", "stm32"), run(output, "stm32")
    assert (before.status, before.output[1:]) == (0, " done\n")
    assert (after.status, after.output) == (0, before.output)
