"""The attacker's store may lie in any code, and go to any alias. Each attack takes over the original."""

import pytest

import casehard
from corpus.boards import BOARDS
from corpus.options import options_for
from tests.support import VIOLATION, in_matrix
from tests.support.attacks import attack, built_attack

pytestmark = pytest.mark.toolchain

STOPPED = VIOLATION, "casehard: violation: store\n"
CORTEX_M = [("m3", "mpu"), in_matrix("m33", "checks"), in_matrix("m3", "checks"), in_matrix("m33", "mpu")]
everywhere = pytest.mark.parametrize(("board", "isolation"), [*CORTEX_M, ("rv32", "pmp"), in_matrix("rv32", "checks")])


@pytest.fixture
def images(made_once_per_run, board, isolation):
    def make(folder):
        original = built_attack("anywhere", board, folder)
        casehard.harden(original, folder / "hardened.elf", options_for(board, isolation=isolation))

    folder = made_once_per_run(("anywhere", board, isolation), make)
    return folder / "stripped.elf", folder / "hardened.elf"


@everywhere
def test_no_code_of_the_firmware_can_write_the_shadow(images, board):
    for scenario in ("in-start-up", "in-libc", "in-handler"):
        assert attack(images, board, scenario) == STOPPED, scenario


@pytest.mark.parametrize(("board", "isolation"), CORTEX_M)
def test_no_alias_of_the_board_opens_the_shadow_or_the_vectors(images, board):
    part = BOARDS[board].part
    for scenario, memory in (("ram", part.ram[0]), ("vector", part.flash[0])):
        mirrors = [mirror.span.start for mirror in part.mirrors if mirror.of == memory.start]
        assert mirrors
        for start in (memory.start, *mirrors):
            assert attack(images, board, f"{scenario}@{(start - memory.start) % (1 << 32):x}") == STOPPED, hex(start)


@everywhere
def test_what_is_out_of_scope_still_succeeds(images, board):
    for scenario in ("data-only", "legal-pointer"):
        assert attack(images, board, scenario) == (66, "HIJACKED\n")
