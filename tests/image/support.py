import subprocess
from pathlib import Path

U_BOOT = Path("/usr/lib/u-boot")
OPENSBI = Path("/usr/lib/riscv64-linux-gnu/opensbi/generic")
MICROPYTHON = Path("/usr/share/firmware-microbit-micropython/firmware.hex")
TARGETS = {
    "armv7m": ["--target=thumbv7m-none-eabi"],
    "armv8m": ["--target=thumbv8.1m.main-none-eabi"],
    "arm": ["--target=armv7a-none-eabi"],
    "aarch64": ["--target=aarch64-none-elf"],
    "rv32": ["--target=riscv32-unknown-elf", "-march=rv32imac", "-mno-relax"],
    "rv64": ["--target=riscv64-unknown-elf", "-march=rv64imac", "-mno-relax", "-mcmodel=medany"],
}
PROGRAM = """\
int counter = 1;
__attribute__((noinline)) int step(int by) {
    counter += by;
    return counter;
}
int discarded(int a) {
    return a * counter + a / 3 * step(a) + step(a + 1) * step(a + 2);
}
void _start(void) {
    for (;;) step(counter);
}
"""


def output_of(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, check=True, timeout=60, **options).stdout


def link(folder, arch, *flags, base=0x8000, source=PROGRAM):
    """A small program for any architecture, with its first function at `base`."""
    (folder / "src").mkdir(exist_ok=True)
    (folder / "src" / "small.c").write_text(source)
    sections = ".text : { *(.text*) } /DISCARD/ : { *(.ARM.exidx*) }"
    (folder / "small.ld").write_text(f"SECTIONS {{ . = {base:#x}; {sections} }}")
    output_of("clang", *TARGETS[arch], "-O1", "-ffunction-sections", *flags, "-c", "src/small.c", cwd=folder)
    output_of("ld.lld", "-Tsmall.ld", "--gc-sections", "--nmagic", "small.o", "-o", "small.elf", cwd=folder)
    return folder / "small.elf"
