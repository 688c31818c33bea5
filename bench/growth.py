"""`make bench-growth`: how the time and memory of `harden` grow with megabytes of constants, and with a long switch."""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench.stopwatch import Cost, measure

_MOST_MEGABYTES = 1024
_START = """
int main(void);
void reset(void) { main(); for (;;) {} }
__attribute__((section(".init"), used)) static void *const vectors[16] = {(void *)0x20008000, reset, reset, reset};
volatile int variable, array[64];
"""


def _constants(folder: Path, content: bytes) -> str:
    (folder / "constants").write_bytes(content)
    return """
        __asm(".section .rodata; constants: .incbin \\"constants\\"; .text");
        extern const char constants[];
        int main(void) { return constants[variable]; }
    """


def _text(folder: Path, size: int) -> str:
    return _constants(folder, random.Random(1).randbytes(size // 2).hex().encode())


def _compressed(folder: Path, size: int) -> str:
    return _constants(folder, random.Random(1).randbytes(size))


def _switch(_folder: Path, cases: int) -> str:
    body = "".join(f"case {n}: array[{n % 64}] = {7 * n + 1}; set({n}); break;" for n in range(cases))
    callee = "__attribute__((noinline)) void set(int value) { variable = value; }"
    return f"{callee} int main(void) {{ switch (variable) {{ {body} }} return variable; }}"


def _harden(folder: Path, source: str) -> Cost:
    image, linker = folder / "in.elf", "-Wl,--section-start=.init=0x08000000,-Ttext=0x08000040,-Tbss=0x20000000,-n"
    compiler = ["arm-none-eabi-gcc", "-mcpu=cortex-m3", "-O1", "-s", "-nostdlib", "-e", "reset", linker]
    subprocess.run([*compiler, "-xc", "-", "-o", image], input=_START + source, text=True, cwd=folder, check=True)
    memory = ["--flash", "0x08000000:32M", "--ram", "0x20000000:128K", "--stack", "4K"]
    return measure([sys.executable, "-m", "casehard", "harden", str(image), "-o", str(folder / "out.elf"), *memory])


def main() -> int:
    # Each with a small and a large size, and how many times as long the large one may take.
    inputs: dict[str, tuple[Callable[[Path, int], str], int, int, int]] = {
        "bytes of text": (_text, 2_000_000, 16_000_000, 10),
        "random bytes": (_compressed, 2_000_000, 16_000_000, 10),
        "cases of a switch": (_switch, 4000, 8000, 3),
    }
    is_met = True
    with tempfile.TemporaryDirectory() as scratch:
        for name, (make, few, many, most) in inputs.items():
            small, large = (_harden(Path(scratch), make(Path(scratch), size)) for size in (few, many))
            ratio = large.cpu_seconds / small.cpu_seconds
            print(
                f"{few:,} and {many:,} {name}: {small.cpu_seconds:.1f} s and {large.cpu_seconds:.1f} s, "
                f"{ratio:.1f} times as long, in {large.megabytes:.0f} MB"
            )
            is_met &= ratio <= most and large.megabytes < _MOST_MEGABYTES
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
