"""Plain programs do on the model what they do under QEMU."""

import re

import pytest

from casehard.emulation.masked_core.core import Machine
from casehard.image.files import load
from corpus.boards import run
from corpus.build import build

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize(
    ("program", "board", "argument"),
    [
        ("idioms", "rv32im", "none"),
        ("coremark", "rv32", "none"),
        ("riscv_idioms", "rv32", "none"),
        ("riscv_own-user", "rv32", "none"),
        *(("victim", "rv32", scenario) for scenario in ("none", "inject", "patch-code", "interrupt-frame")),
    ],
)
def test_same_output_status_and_count(program, board, argument):
    path, printed = build(program, board), bytearray()
    expected = run(path, board, argument)
    outcome = Machine(load(path), argument=argument, console=printed.extend).run(20_000_000)
    output, *ticks = re.split(r"ticks (\d+) x 100\n", printed.decode())
    assert (outcome.status, output + "".join(ticks[1:])) == (expected.status, expected.output)
    # QEMU also counts its boot ROM and the instructions that trap.
    assert 100 * int(ticks[0] if ticks else 0) == pytest.approx(expected.instructions or 0, abs=100)
