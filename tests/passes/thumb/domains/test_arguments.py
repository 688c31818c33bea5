"""Pointers that the policy describes are checked when a task passes them to a service."""

import pytest

import casehard
from casehard.isa.thumb.encode import encode
from casehard.model.domains import MODES
from corpus.domains.build import build
from corpus.domains.policy import policy_text
from tests.support import assert_runs_the_same, patched, routine_address
from tests.support.domains import WRITTEN, first, flip, outcome, refusal, rejections, stopped

pytestmark = pytest.mark.toolchain

STRAY = ("domain", "past-the-end", "stack", "below-sp", "second")
RECEIVE = (("\nstate = ", '\narguments = [{ service = "xQueueReceive", pointer = 1, size = 20 }]\nstate = '),)


@pytest.mark.parametrize("mode", MODES)
def test_a_service_writes_only_what_its_caller_could(confined, mode):
    original, output, _ = confined("outputs", mode)
    assert outcome(output, "none") == (0, "done")
    assert {outcome(original, name) for name in STRAY} == {WRITTEN}
    assert {name: outcome(output, name) for name in STRAY} == dict.fromkeys(STRAY, stopped("store"))


def test_a_thread_receives_into_its_frame_and_not_into_another_domain(confined):
    original, output, policy = confined("threads", "traps", stripped=True, edits=RECEIVE)
    assert_runs_the_same(original, output, "m3")
    assert (outcome(original, "deputy"), outcome(output, "deputy")) == (WRITTEN, stopped("store"))
    assert "argument 1 of 0x" in casehard.verify(output, policy=policy).properties[-1].conditions[0]


def test_the_verifier_wants_each_check_of_the_policy(confined, tmp_path):
    _, output, policy = confined("outputs", "traps")
    blamed, changed = ("domain-rules", routine_address(output, "service_0")), tmp_path / "changed.elf"
    assert blamed in rejections(patched(output, changed, {first(output, "fill", "bl "): encode("nop.w").code}), policy)
    assert blamed in rejections(
        patched(output, changed, flip(output, routine_address(output, "domain_services"), 2)), policy
    )
    (tmp_path / "other.toml").write_text(policy.read_text().replace("size = 4", "size = 8"))
    assert blamed in rejections(output, tmp_path / "other.toml")


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"fill", pointer = 1', '"fil", pointer = 1', "arguments[1].service: it is not among the services"),
        (", size-from = 0", "", "arguments[1]: give either size or size-from"),
        ("size-from = 0", "size-from = 1", "arguments[1]: the pointer cannot be its own size"),
        ("pointer = 2", "pointer = 1", "arguments[2]: this pointer is described already"),
        ("pointer = 2", "pointer = 4", "arguments[2].pointer: only arguments 0 to 3"),
        ("size = 4,", 'size = "4096M",', "arguments[2].size"),
    ],
)
def test_a_bad_description(tmp_path, old, new, problem):
    status, message = refusal(tmp_path, build("outputs"), policy_text("outputs").replace(old, new))
    assert (status, problem in message) == (2, True), message
