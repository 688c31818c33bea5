import struct
import subprocess
import zlib
from pathlib import Path

from casehard.image.files import parse

END = ":00000001FF"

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
    """Returns a small program for any architecture, with its first function at `base`."""
    (folder / "src").mkdir(exist_ok=True)
    (folder / "src" / "small.c").write_text(source)
    sections = ".text : { *(.text*) } /DISCARD/ : { *(.ARM.exidx*) }"
    (folder / "small.ld").write_text(f"SECTIONS {{ . = {base:#x}; {sections} }}")
    output_of("clang", *TARGETS[arch], "-O1", "-ffunction-sections", *flags, "-c", "src/small.c", cwd=folder)
    output_of("ld.lld", "-Tsmall.ld", "--gc-sections", "--nmagic", "small.o", "-o", "small.elf", cwd=folder)
    return folder / "small.elf"


def ihex(kind, address, data):
    record = bytes([len(data), *address.to_bytes(2, "big"), kind, *data])
    return f":{record.hex()}{-sum(record) & 255:02x}".upper()


def srec(kind, address, data=b""):
    body = address.to_bytes({2: 3, 6: 3, 8: 3, 3: 4, 7: 4}.get(kind, 2), "big") + data
    return f"S{kind}{len(body) + 1:02x}{body.hex()}{~(len(body) + 1 + sum(body)) & 255:02x}".upper()


def read(*lines):
    return parse("\n".join(lines).encode(), "image.bin", raw_base=0)


def runs(image):
    return {span.start: image.read(span.start, span.size) for span in image.loaded}


def suffixed(body, extra=b""):
    body += extra + struct.pack("<4H3sB", 0x0200, 0xDF11, 0x0483, 0x011A, b"UFD", 16 + len(extra))
    return body + struct.pack("<I", ~zlib.crc32(body) & 0xFFFF_FFFF)


def second_stage(code):
    """Appends the RP2040's CRC, computed in another way than casehard's: by zlib, with every bit reversed."""
    crc = zlib.crc32(bytes(int(f"{byte:08b}"[::-1], 2) for byte in code)) ^ 0xFFFF_FFFF
    return code + struct.pack("<I", int(f"{crc:032b}"[::-1], 2))
