"""Images above 4 GB, functions that start-up copies to RAM, and firmware that reads its own code."""

import subprocess
from dataclasses import replace
from functools import partial

import pytest

import casehard
from casehard.image.files import load
from casehard.isa.riscv.core import Core
from casehard.rewriter.lifters import lift
from casehard.rewriter.riscv.fetch import fetch
from casehard.rewriter.riscv.own_code import reads_of_own_code
from corpus.boards import BOARDS, MIB
from corpus.options import options_for
from corpus.recipes import FIRMWARE
from tests.image.support import OPENSBI, U_BOOT
from tests.support import assert_runs_the_same, casehard_command

pytestmark = pytest.mark.toolchain

SWITCH = """
    switch (value % 6) {
    case 0: return in_flash(value) + 1;
    case 1: return value ^ 0xDEADBEEF;
    case 2: return value + traps;
    case 3: return value << 3;
    case 4: return in_flash(~value);
    default: return 5;
    }
"""

IN_RAM = f"""
#include "riscv.h"
#define IN_RAM __attribute__((section(".data.code,\\"awx\\",@progbits #"), noipa))
static volatile unsigned traps;
__attribute__((noipa)) static unsigned in_flash(unsigned value) {{ return value * 2654435761u >> 7; }}
IN_RAM static unsigned mix(unsigned value) {{ {SWITCH} }}
IN_RAM static unsigned dispatch(unsigned which, unsigned value);
IN_RAM static unsigned twice(unsigned value) {{ return mix(mix(value) + 1) + 1; }}
unsigned (*table[2])(unsigned) = {{twice, mix}};
static unsigned dispatch(unsigned which, unsigned value) {{ return which < 2 ? table[which](value) : 0; }}
__attribute__((section(".data.leaf,\\"awx\\",@progbits #"), aligned(64))) unsigned leaf(unsigned n) {{ return n + 9; }}
unsigned (*volatile only_pointer)(unsigned) = leaf;
#ifdef TRAPS
IN_RAM HANDLER static void handler(void) {{ traps++; CSR_WRITE(mepc, CSR_READ(mepc) + 4); }}
#endif
int main(void) {{
    unsigned sum = 0;
    for (unsigned i = 0; i < 50; i++) {{
#ifdef TRAPS
        CSR_WRITE(mtvec, handler);
        ecall(0, 0, 0);
#endif
        sum += mix(i) + dispatch(i & 1, sum) + only_pointer(i);
        if (i == 25) table[1] = in_flash;
    }}
    printf("%x %u\\n", sum, traps);
    exit(0);
}}
"""

HIGH = f"""
volatile unsigned traps;
extern unsigned (*volatile pointer)(unsigned);
void _start(void) {{ for (;;) traps = pointer(traps); }}
__attribute__((noipa)) static unsigned in_flash(unsigned value) {{ return value * 77; }}
static unsigned mix(unsigned value) {{ {SWITCH} }}
unsigned (*volatile pointer)(unsigned) = mix;
"""

READER = """
#include <stdlib.h>
#include <string.h>
extern const unsigned char _start[];
unsigned char copy[512];
volatile unsigned size = sizeof copy, sum;
__attribute__((noipa)) unsigned digits(int number) {
    for (unsigned i = 0; i < size; i++) number += copy[i];
    return number;
}
int main(void) { STATEMENT; exit(copy[1]); }
"""


def compiled(folder, source, *flags):
    (folder / "main.c").write_text(source)
    command = ["riscv64-unknown-elf-gcc", "-w", "-misa-spec=2.2", *flags, f"-I{FIRMWARE}", "main.c", "-o", "in.elf"]
    subprocess.run([*command, "-Wl,--no-warn-rwx-segments"], check=True, cwd=folder)
    return folder / "in.elf"


def for_board(folder, source, name, *flags):
    board = BOARDS[name]
    layout = {"flash": board.flash, "flash_size": MIB, "ram": board.ram, "ram_size": board.ram_size}
    layout |= {"stack_size": board.stack_size}
    link = [f"-Wl,--defsym=__{key}={value:#x}" for key, value in layout.items()]
    return compiled(
        folder, source, *board.flags.split(), "--specs=picolibc.specs", "--oslib=semihost", "-s", *link, *flags
    )


def test_an_image_above_4_gb_is_lifted_but_not_hardened(tmp_path):
    flags = ["-O2", "-march=rv64imac", "-mabi=lp64", "-mcmodel=medany", "-nostdlib", "-Wl,-Ttext=0x1212340000"]
    path = compiled(tmp_path, HIGH, *flags, "-fno-toplevel-reorder")
    image = load(path)
    program = lift(replace(image, symbols=()), "rv64")
    mix = next(address for address, name in image.function_names.items() if name == "mix")
    assert program.functions.keys() == image.function_names.keys()
    assert program.functions[mix].referenced
    assert max(len(node.targets) for node in program.functions[mix].nodes) >= 5
    [obstacle] = casehard.inspect(path).obstacles
    done = casehard_command("harden", path, "-o", tmp_path / "out.elf")
    assert (done.exit_code, "past 4 GB" in obstacle.reason, obstacle.reason in done.stderr) == (3, True, True)


@pytest.mark.parametrize(
    ("board", "flags", "settings"),
    [
        ("rv32", "-O2 -DTRAPS", {"isolation": "pmp"}),
        ("rv32", "-O0 -DTRAPS", {"isolation": "checks"}),
        ("rv32", "-Os", {"passes": ["shadow-stack"]}),
        ("rv64", "-O2", {"passes": ["cfi"]}),
        ("rv64", "-O2 -DTRAPS", {}),
    ],
)
def test_functions_in_ram_run_from_flash(board, flags, settings, tmp_path):
    original, output = for_board(tmp_path, IN_RAM, board, *flags.split()), tmp_path / "out.elf"
    result = casehard.harden(original, output, options_for(board, **settings))
    assert any(f"copies to RAM ({5 if 'TRAPS' in flags else 4})" in text for text in result.assumptions)
    assert_runs_the_same(original, output, board)


def test_a_handler_in_ram_is_refused_where_mtvec_would_still_lead_there(tmp_path):
    original = for_board(tmp_path, IN_RAM, "rv32", "-O2", "-DTRAPS")
    with pytest.raises(casehard.RefusalError, match="trap handler runs from RAM"):
        casehard.harden(original, tmp_path / "out.elf", options_for("rv32", passes=["cfi"]))


@pytest.mark.parametrize(("board", "level"), [("rv32", "-O0"), ("rv64", "-O2")])
@pytest.mark.parametrize(
    "statement", ["memcpy(copy, _start, size)", "for (unsigned i = 0; i < size; i++) sum += _start[i]"]
)
def test_reading_its_own_code_is_refused(board, level, statement, tmp_path):
    original = for_board(tmp_path, READER.replace("STATEMENT", statement), board, level)
    with pytest.raises(casehard.RefusalError, match="copies itself or checksums itself"):
        casehard.harden(original, tmp_path / "out.elf", options_for(board))


def test_a_number_that_equals_the_first_address_is_no_pointer(tmp_path):
    original = for_board(tmp_path, READER.replace("STATEMENT", "sum = digits(-2147483647 - 1)"), "rv32", "-O2")
    assert (load(original).entry, casehard.inspect(original, options_for("rv32")).obstacles) == (1 << 31, ())


@pytest.mark.parametrize(("path", "count"), [(U_BOOT / "qemu-riscv64/uboot.elf", 1), (OPENSBI / "fw_jump.elf", 0)])
def test_u_boot_moves_itself_and_opensbi_only_relocates_its_data(path, count):
    image = load(path)
    core = Core.from_isa_string(64, image.isa)
    assert len(list(reads_of_own_code(image, core, partial(fetch, image, core=core)))) == count
