import contextlib
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import casehard
from casehard import Property, Status
from casehard.model.findings import CORE_PROPERTIES
from casehard.verify.rules import RULES
from tests.support import casehard_command, manifest_of, patched


def statuses(path):
    return {verdict.name: verdict.status for verdict in casehard.verify(path).properties}


def harden(sample, **options):
    casehard.harden(sample, sample.with_name("out.elf"), casehard.Options(**options))
    return sample.with_name("out.elf")


def test_all_five_properties_hold_with_all_passes(sample):
    assert statuses(harden(sample)) == dict.fromkeys(CORE_PROPERTIES, Status.HOLDS)


@pytest.mark.parametrize(
    ("name", "conditional"),
    [
        ("cfi", {Property.FORWARD_CFI}),
        ("shadow-stack", {Property.RETURN_INTEGRITY, Property.CONTEXT_INTEGRITY}),
        ("store-hardening", {Property.STORE_CONFINEMENT, Property.WRITE_XOR_EXECUTE}),
    ],
)
def test_one_pass_claims_no_more_than_it_gives(sample, name, conditional):
    output = harden(sample, passes=[name])
    assert statuses(output) == {
        key: Status.CONDITIONAL if key in conditional else Status.FAILS for key in CORE_PROPERTIES
    }
    assert casehard.verify(output).passed


def test_a_claim_in_the_manifest_earns_nothing(sample):
    output = harden(sample, passes=["cfi"])
    boastful = replace(manifest_of(output), claims=dict.fromkeys(Property, Status.HOLDS))
    forged = patched(output, sample.with_name("forged.elf"), new_manifest=boastful.to_bytes())
    assert casehard_command("verify", forged).exit_code == 1
    summary = casehard.gadgets(forged).summary
    assert summary.reachable == summary.found


def test_an_image_with_no_manifest_or_no_claim_fails(sample):
    assert casehard_command("verify", sample).exit_code == 1
    assert casehard_command("verify", harden(sample, passes=[])).exit_code == 1


def test_a_newer_manifest_is_named(sample):
    newer = patched(harden(sample), sample.with_name("newer.elf"), new_manifest=b'{"version": 3}')
    with pytest.raises(casehard.InputError, match="version 3, and needs a later casehard"):
        casehard.verify(newer)


def _leaves(document):
    for key, value in enumerate(document) if isinstance(document, list) else document.items():
        yield document, key
        if isinstance(value, list | dict):
            yield from _leaves(value)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, 1000),
    st.sampled_from([0, 1, 3, -1, 2**31, 2**32, 2**64, 0x0800_0041, "", "boot", "check_r3", None, [], {}, 1.5]),
)
def test_a_damaged_manifest_gets_a_verdict_or_one_of_our_errors(sample, position, value):
    output = sample.with_name("out.elf") if sample.with_name("out.elf").exists() else harden(sample)
    document = json.loads(manifest_of(output).to_bytes())
    leaves = list(_leaves(document))
    container, key = leaves[position % len(leaves)]
    container[key] = value
    damaged = patched(output, sample.with_name("damaged.elf"), new_manifest=json.dumps(document).encode())
    with contextlib.suppress(casehard.InputError):
        assert len(casehard.verify(damaged).properties) == 5


def test_the_manual_lists_every_rule():
    page = (Path(__file__).parents[2] / "docs" / "verifier.md").read_text()
    assert [rule.id for rule in RULES if f"`{rule.id}`" not in page] == []
