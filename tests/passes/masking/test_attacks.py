"""What takes over the plain image on the model must stop the masked one."""

from statistics import mean

import pytest

from bench.masking import KINDS, PARTS, Tampering, run_on_model, wrong_jumps
from tests.support import VIOLATION
from tests.support.masking import VICTIM

pytestmark = pytest.mark.toolchain

HIJACKED, STEPS = 66, 10_000_000
SCENARIOS = [
    "return", "return-everywhere", "by-bytes", "call-middle", "jump-middle", "inject", "pivot", "longjmp",
    "interrupt-frame",
]  # fmt: skip


@pytest.fixture(params=[False, True], ids=["masked", "sealed"])
def victim(request, masked):
    return masked(*VICTIM, seal=True) if request.param else masked(*VICTIM)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_attack_on_the_plain_image_is_a_violation_on_the_masked_one(victim, scenario):
    before = run_on_model(victim.original, argument=scenario, steps=STEPS)
    assert (before.status, before.output) == (HIJACKED, "STARTED\nHIJACKED\n")
    after = run_on_model(victim.path, victim.key, scenario, STEPS)
    assert (after.status, after.output) == (VIOLATION, "STARTED\n")


def test_a_return_to_a_misaligned_address_is_a_violation(masked):
    """Only compressed firmware has such addresses."""
    victim = masked("victim", "rv32", "gcc", VICTIM[3])
    assert run_on_model(victim.path, victim.key, "interrupt-frame", STEPS).status == VIOLATION


def test_patched_code_takes_nothing_over(victim):
    """The store hits whatever has moved to the function's old address, which may never run."""
    assert run_on_model(victim.original, argument="patch-code", steps=STEPS).status == HIJACKED
    after = run_on_model(victim.path, victim.key, "patch-code", STEPS)
    assert after.output.startswith("STARTED\n")
    assert "HIJACKED" not in after.output


def test_the_same_stores_on_plain_data_are_no_violation(victim):
    after = run_on_model(victim.path, victim.key, "none", STEPS)
    assert (after.status, after.output) == (0, run_on_model(victim.original).output)
    assert after.output.endswith("SAFE\n")


@pytest.mark.parametrize("redirected", [False, True], ids=["anywhere", "to a chunk"])
def test_a_wrong_jump_traps_within_a_few_instructions(small, redirected):
    counts = wrong_jumps(small.path, small.key, 100, redirected=redirected)
    assert len(counts) == 100
    assert None not in counts
    assert 0 < mean(counts) < 3


@pytest.fixture(scope="module")
def tampering(small_sealed):
    return Tampering(small_sealed.path, small_sealed.key, windows=8)


def test_a_flipped_bit_is_caught_when_its_block_is_used(tampering):
    assert set(tampering.flips(45)) == {(kind, part, True) for kind in KINDS for part in PARTS}


def test_swapped_blocks_are_caught_when_one_is_used(tampering):
    assert set(tampering.swaps(18)) == {(kind, other, True) for kind in KINDS for other in KINDS}
