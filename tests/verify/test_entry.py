"""The one entry to the verifier, on the stored images of release 0.1."""

from pathlib import Path

import pytest

import casehard
from casehard.image import files
from casehard.model.exempt import ExemptCode
from casehard.model.findings import Property, Status
from casehard.model.options import Options
from casehard.model.ranges import Range
from casehard.parts.image_file import ImageFile
from casehard.policies.evaluation import from_verifier
from casehard.survey import subject
from casehard.verify import rules
from casehard.verify.entry import verify
from casehard.verify.findings import finding
from casehard.verify.state import ENTRY_SP, RETURN

STORED = Path(__file__).parents[1] / "released" / "0.1"


def opened(name):
    return ImageFile((STORED / name).read_bytes(), name, Options(), trusts_manifest=True)


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("bare-m3-mpu.elf", set()),
        ("kernel-rv32-pmp.elf", set()),
        ("enclaves-rv32.elf", set()),
        ("extension.o", set()),
        ("bare-rv32-masked.elf", {"no-key"}),
        ("domains-m3-mpu.elf", {"domain-rules"}),
        ("originals/bare-m3.elf", {"no-manifest"}),
    ],
)
def test_every_kind_of_file_gets_a_finished_verdict(name, broken):
    found = verify(opened(name))
    assert (found.passed, {one.rule for one in found.findings}) == (not broken, broken)


def test_what_is_required_replaces_the_claims():
    file, required = opened("bare-m3-cfi.elf"), {Property.RETURN_INTEGRITY: Status.HOLDS}
    assert verify(file).passed
    stricter = verify(file, required)
    assert not stricter.passed
    assert "unprotected-return" in {one.rule for one in stricter.findings}
    assert verify(file).requiring(required) == stricter


def test_a_property_of_another_kind_of_image_fails():
    found = verify(opened("bare-m3-mpu.elf"), {Property.MASKED_FLOW: Status.CONDITIONAL})
    assert (found.passed, [one.rule for one in found.findings]) == (False, ["not-masked"])


@pytest.mark.parametrize(
    "name", ["bare-m0-checks.elf", "kernel-m3-mpu.elf", "kernel-m4f-checks.elf", "kernel-rv32-pmp.elf"]
)
def test_each_instruction_that_can_run_has_a_state(name):
    file = opened(name)
    derived = verify(file, keeps_states=True).derivation
    assert derived.states.keys() == derived.walked
    at_entries = [state for at, found in derived.states.items() for function, state in found if function == at]
    assert any(state.sp == ENTRY_SP and RETURN in state.registers for state in at_entries)
    assert any(state.sp and state.sp.low < 0 for found in derived.states.values() for _, state in found)
    assert not verify(file).derivation.states


def test_a_command_parses_and_verifies_its_image_once(monkeypatch):
    calls = []

    def counted(function):
        return lambda *arguments, **more: calls.append(function.__name__) or function(*arguments, **more)

    monkeypatch.setattr(files, "parse", counted(files.parse))
    monkeypatch.setattr(subject, "verify", counted(verify))
    assert casehard.verify(STORED / "bare-m3-mpu.elf", policy="hardened").passed
    assert calls == ["parse", "verify"]


@pytest.mark.parametrize(
    ("released", "now"),
    [
        ("the mark may only be lowered, to sp", "the stack limit may only be lowered, to sp"),
        ("the frame is given up while its token is live", "the frame is given up while its cookie is live"),
        ("the service f lacks its gate or a check here", "the service f lacks its entry stub or a check here"),
    ],
)
def test_a_reworded_finding_keeps_its_fingerprint(released, now):
    old, new = from_verifier(finding(rules.TASK_STACK, 0, message) for message in (released, now))
    assert new.detail == old.detail == f"{released} "


def test_gadgets_of_an_image_whose_properties_are_only_conditional():
    first = max(opened("bare-m3-mpu.elf").manifest.functions, key=lambda span: span.size).start
    options = Options(exempt=ExemptCode(unhardened=[Range(first, first + 2)]))
    assumptions = casehard.gadgets(STORED / "bare-m3-mpu.elf", options).assumptions
    assert "is not attacked: leaving it out costs" in assumptions[-1]
