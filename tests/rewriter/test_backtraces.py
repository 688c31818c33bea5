import subprocess

import pytest

from corpus.boards import BOARDS
from tests.support.debugging import backtraces

pytestmark = pytest.mark.toolchain

STOPS = """
for function, skipped in (("memset", 3), ("sys_semihost_putc", 0), ("descending", 5), ("early_return", 6)):
    if function == "memset":
        gdb.execute("tbreak *dynamic_frame")
        gdb.execute("continue")
    stop = gdb.Breakpoint(f"*{function}", temporary=True)
    stop.ignore_count = skipped
    gdb.execute("continue")
    names()
"""
STEPS = """
gdb.execute("set trust-readonly-sections on")
for function in ("sys_semihost_putc", "dynamic_frame"):
    gdb.execute(f"tbreak *{function}")
    gdb.execute("continue")
    for _ in range(60):
        names()
        gdb.execute("stepi", to_string=True)
"""


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_the_frames_are_those_of_the_original(rewritten, board, tmp_path):
    original, output = rewritten(board)
    before = backtraces(original, board, STOPS, tmp_path)
    assert before[0] == ["memset", "dynamic_frame", "main"]
    assert backtraces(output, board, STOPS, tmp_path) == before


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_the_callers_are_found_at_every_instruction(rewritten, board, tmp_path):
    """That includes patches, `alloca`, and the check of an indirect call."""
    _, output = rewritten(board)
    stacks = backtraces(output, board, STEPS, tmp_path)
    assert len(stacks) == 120
    assert {tuple(stack[-2:]) for stack in stacks[:60]} == {("printf", "main")}
    assert {tuple(stack[-2:]) for stack in stacks[60:]} == {("dynamic_frame", "main")}
    assert any(stack[0].startswith("__casehard_check") for stack in stacks)


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_binutils_read_the_frames(rewritten, board):
    _, output = rewritten(board)
    command = [BOARDS[board].tool("readelf"), "--debug-dump=frames-interp", output]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not done.stderr
    assert done.stdout.count(" FDE ") > 30
