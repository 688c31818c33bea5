"""Measures the boards under QEMU, and holds their description and each assumption of a report against that."""

import re
import subprocess
from functools import cache
from typing import NamedTuple

import pytest

import casehard
from casehard.model.ranges import Range, common, covered, parse_range
from corpus.boards import BOARDS, run
from corpus.options import options_for
from tests.support import in_matrix
from tests.support.attacks import built_attack

pytestmark = pytest.mark.toolchain

# One board for each machine. The others differ only in what their firmware is built for.
PROBED = ["m3", in_matrix("m4f"), in_matrix("m33"), in_matrix("stm32"), "rv32", in_matrix("rv64")]


class Measured(NamedTuple):
    regions: int
    interrupts: int | None
    levels: int | None
    cores: int
    ram: list[int]  # every address that shows one word of it; the first is its own
    flash: list[int]
    has_last_word: bool  # of the RAM in its description
    flash_takes_stores: bool


def count_cores(board):
    command = [*BOARDS[board].emulator(), "-S", "-nic", "none", "-display", "none", "-serial", "none"]
    asked = b"info cpus\nquit\n"
    done = subprocess.run([*command, "-monitor", "stdio"], input=asked, capture_output=True, timeout=20, check=True)
    return done.stdout.count(b"CPU #")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    @cache
    def measure(board):
        probe = built_attack("probe", board, tmp_path_factory.mktemp("probe"))
        lines = map(str.split, run(probe, board, f"{BOARDS[board].part.ram[0].end - 4:x}").output.splitlines())
        found = {name: [int(number, 16) for number in numbers] for name, *numbers in lines}
        counts = (found.get(name, [None])[0] for name in ("regions", "interrupts", "levels"))
        return Measured(*counts, count_cores(board), found["ram"], found["flash"], *map(bool, found["writable"]))

    return measure


@pytest.mark.parametrize("board", PROBED)
def test_the_description_of_a_board_is_what_a_probe_finds(measured, board):
    part, found = BOARDS[board].part, measured(board)
    assert (part.regions, part.interrupts, 1 + len(part.other_cores)) == (found.regions, found.interrupts, found.cores)
    assert part.priority_levels == found.levels
    for own, *shown_at in (found.ram, found.flash):
        assert [span.start for span in part.aliases([Range(own, own + 4)])] == shown_at
    assert found.has_last_word


def ranges_in(text):
    return [parse_range(found) for found in re.findall(r"0x\w+:0x\w+", text)]


def copies_among(spans, addresses):
    """Returns how many of the addresses lie in the spans."""
    return len(common(spans, [Range(address, address + 4) for address in addresses]))


def is_true(assumption, board, found):
    """Returns whether an assumption is true of the board. One that this does not know counts as untrue."""
    part, spans = BOARDS[board].part, ranges_in(assumption)
    if assumption.startswith("flash is"):  # whether it can be written has a test of its own
        return all(covered(span, part.flash) for span in spans) and copies_among(spans, found.flash) == 1
    if assumption.startswith("RAM is"):
        return all(covered(span, part.ram) for span in spans) and copies_among(spans, found.ram) == 1
    if re.match("there are devices at|no alias of flash or RAM lies among", assumption):
        return copies_among(spans, [*found.ram, *found.flash]) == 0
    if assumption.startswith(f"the part is {part.name}, with the mirrors"):
        return all(copies_among(part.aliases([*part.ram, *part.flash]), [at]) for at in (*found.ram, *found.flash))
    if entries := re.match(r"the part has no interrupt beyond the (\d+) entries", assumption):
        return 16 + found.interrupts <= int(entries[1])
    if assumption.startswith("the part has at most sixteen levels"):
        return found.levels <= 16
    if start := re.match(
        r"(?:the hart starts|whatever starts the image does so from its vector table) at (\w+)", assumption
    ):
        return int(start[1], 16) == BOARDS[board].flash  # where the probe has started
    return False


@pytest.mark.parametrize("isolation", [None, "checks"], ids=["protection unit", "checks"])
@pytest.mark.parametrize("board", PROBED)
def test_each_assumption_of_a_report_is_true_of_the_board(hardened, measured, board, isolation):
    settings = {"isolation": isolation} if isolation else {}
    if BOARDS[board].newlib:  # other tests harden its firmware with no facts
        settings["facts"] = BOARDS[board].part
    output = hardened("victim", board, **settings)[1]
    assumptions = casehard.verify(output, options_for(board, facts=BOARDS[board].part)).assumptions
    assert assumptions
    assert [text for text in assumptions if not is_true(text, board, measured(board))] == []


@pytest.mark.parametrize("board", PROBED)
def test_only_the_protections_keep_stores_out_of_flash_on_most_boards(measured, board):
    """Their flash is RAM, against what reports assume. So the attacks on code and vectors succeed in the originals."""
    assert measured(board).flash_takes_stores == (board != "stm32")
