"""A longjmp reaches only the calls of setjmp that the live frame has made."""

import pytest

import casehard
from casehard.image.files import load
from corpus.options import options_for
from tests.support import VIOLATION, assert_runs_the_same, in_matrix, patched, routine_address
from tests.support.attacks import attack, built_attack

pytestmark = pytest.mark.toolchain


@pytest.fixture(scope="module", params=["m3", "m0", "rv32", in_matrix("rv64"), in_matrix("m33")])
def subject(request, tmp_path_factory):
    board, folder = request.param, tmp_path_factory.mktemp("setjmps")
    original, output = built_attack("setjmps", board, folder), folder / "hardened.elf"
    casehard.harden(original, output, options_for(board))
    return board, original, output


def test_a_call_that_this_frame_never_made_is_out_of_reach(subject):
    board, *images = subject
    for scenario in ("later", "earlier"):
        assert attack(images, board, scenario) == (VIOLATION, "casehard: violation: longjmp\n")


def test_each_call_that_was_made_stays_in_reach(subject):
    board, original, output = subject
    assert_runs_the_same(original, output, board, "fair")


def test_the_verifier_requires_a_bit_for_each_call_that_only_that_call_sets(subject, tmp_path):
    output = subject[2]
    cookie = routine_address(output, "resume_table") + 8
    first, second = (load(output).read(at, 4) for at in (cookie, cookie + 12))
    edits = {
        "setjmp-token": {cookie + 12: first},
        "shadow-misuse": {cookie: second, cookie + 12: first},  # each call now sets the other's bit
    }
    for rule, writes in edits.items():
        result = casehard.verify(patched(output, tmp_path / "edited.elf", writes))
        assert rule in {finding.rule for finding in result.findings}
