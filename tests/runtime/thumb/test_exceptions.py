"""A fault at any instruction, a frame of any shape and an interrupt with no vector gain an attacker nothing."""

import pytest

import casehard
from casehard.image.files import load
from casehard.isa.thumb.decode import decode
from casehard.runtime.listing import first_release_templates, listings
from casehard.verify import released
from corpus.boards import run
from corpus.options import options_for
from tests.support import VIOLATION, assert_runs_the_same, in_matrix, routine_address
from tests.support.attacks import attack, built_attack

pytestmark = pytest.mark.toolchain


def stopped(cause):
    return VIOLATION, f"casehard: violation: {cause}\n"


def harden(original, board, isolation, name="hardened.elf"):
    output = original.with_name(name)
    casehard.harden(original, output, options_for(board, isolation=isolation, boot_test=False))
    return output


def as_first_released(monkeypatch, *keys):
    """Brings flawed routines back, and has the verifier accept them."""
    rows = [row._replace(flaw="") for row in released.rows()]
    monkeypatch.setattr(released, "rows", lambda: rows)
    for key in keys:
        monkeypatch.setattr(listings()[key], "template", first_release_templates()[key])


def first_load_of_record(image):
    address = routine_address(image, "leave")
    return address + decode(load(image).read(address, 4)).size


def test_a_fault_handler_cannot_step_over_a_load_of_the_dispatcher(tmp_path, monkeypatch):
    original = built_attack("step_over", "m4f", tmp_path)
    mended = harden(original, "m4f", "mpu")
    with monkeypatch.context() as patch:
        as_first_released(patch, "thumb/leave")
        flawed = harden(original, "m4f", "mpu", "flawed.elf")
    [finding] = casehard.verify(flawed).findings
    assert (finding.rule, "step over" in finding.message) == ("withdrawn-routine", True)
    before, after = (run(image, "m4f", f"{first_load_of_record(image):x}") for image in (flawed, mended))
    assert "HIJACKED" in before.output
    assert (after.status, after.output) == stopped("context")


@pytest.fixture(scope="module", params=["mpu", "checks"])
def frames(request, tmp_path_factory):
    original = built_attack("frames", "m33", tmp_path_factory.mktemp("frames"))
    return original, harden(original, "m33", request.param)


@pytest.mark.parametrize(
    ("scenario", "cause"), [("by-interrupt", "store"), ("by-nmi", "context"), ("longer-frame", "context")]
)
def test_a_frame_of_another_shape_is_a_violation(frames, scenario, cause):
    assert attack(frames, "m33", scenario) == stopped(cause)


def test_a_floating_point_frame_is_none(frames):
    assert_runs_the_same(*frames, "m33", "usual-frame")


def test_closing_nvic_itns_alone_would_not_do(tmp_path, monkeypatch):
    as_first_released(monkeypatch, "thumb/enter")
    flawed = harden(built_attack("frames", "m33", tmp_path), "m33", "checks")
    assert "HIJACKED" in run(flawed, "m33", "by-nmi").output


@pytest.mark.parametrize(("board", "isolation"), [("m0", "checks"), ("m3", "mpu"), in_matrix("m3", "checks")])
def test_no_interrupt_can_be_enabled_whose_vector_is_a_constant_behind_the_table(board, isolation, tmp_path):
    original = built_attack("short_table", board, tmp_path)
    status, output = attack((original, harden(original, board, isolation)), board, "attack")
    assert (status, output.splitlines()[-1]) == (VIOLATION, "casehard: violation: store")


@pytest.mark.parametrize(("board", "isolation"), [("m4f", "mpu"), ("m4f", "checks"), in_matrix("m0", "checks")])
def test_pointers_reach_the_listed_registers_and_no_others(board, isolation, tmp_path):
    original = built_attack("system_registers", board, tmp_path)
    images = original, harden(original, board, isolation)
    before, after = (run(image, board, "ordinary", extra=("-no-reboot",)) for image in images)
    assert "ISER 20\nICER 0\n" in before.output
    assert before.output.endswith("RESET\n")
    assert (after.status, after.output) == (0, before.output)
    for scenario in ("no-vector", "not-listed"):
        before, after = (run(image, board, scenario) for image in images)
        assert before.output == "STARTED\nSAFE\n"
        assert (after.status, after.output.removeprefix("STARTED\n")) == stopped("store")
