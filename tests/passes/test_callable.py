"""A changed pointer reaches no handler, and no entry of a table that its call does not go through."""

import json
from dataclasses import replace

import pytest

import casehard
from casehard.image.files import load
from casehard.passes.steps import Steps
from corpus.boards import run
from corpus.options import options_for
from tests.support import VIOLATION, as_json, assert_runs_the_same, casehard_command, manifest_of, patched
from tests.support.attacks import built_attack
from tests.support.rtos import address_of, policy_file

pytestmark = pytest.mark.toolchain


@pytest.fixture(scope="module", params=["m3", "m0", "rv32"])
def images(request, tmp_path_factory):
    """Gives the board, the original, the output, and as a control an output with a label on each entry."""
    board, folder = request.param, tmp_path_factory.mktemp("tables")
    original, options = built_attack("tables", board, folder), options_for(board, boot_test=False)
    casehard.harden(original, folder / "narrow.elf", options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Steps, "narrow_targets", lambda *_: None)
        casehard.harden(original, folder / "wide.elf", options)
    return board, original, folder / "narrow.elf", folder / "wide.elf"


def pointer_to(images, name):
    board, original, *_ = images
    return address_of(load(original.with_name("full.elf")), name) | (0 if board.startswith("rv") else 1)


def assert_stopped(images, scenario):
    board, _, narrow, wide = images
    assert "HIJACKED" in run(wide, board, scenario).output
    done = run(narrow, board, scenario)
    assert (done.status, done.output) == (VIOLATION, "STARTED\ncasehard: violation: call\n")


def test_every_way_to_a_table_still_works(images):
    board, original, narrow, _ = images
    assert_runs_the_same(original, narrow, board)
    assert_runs_the_same(original, narrow, board, "vector")


def test_a_pointer_reaches_no_entry_of_a_table(images):
    assert_stopped(images, f"pointer@{pointer_to(images, 'compared1'):x}")


def test_a_call_through_a_table_reaches_no_entry_of_another(images):
    rows = pointer_to(images, "rows") & ~1
    for target in ("compared1", "passed1"):  # the second has a label
        assert_stopped(images, f"row@{rows:x}:{pointer_to(images, target):x}")


@pytest.mark.parametrize("images", ["m3", "m0"], indirect=True)
def test_a_pointer_reaches_no_handler_that_is_only_compared(images):
    assert_stopped(images, f"pointer@{pointer_to(images, 'arm_pendsv_isr'):x}")


@pytest.mark.matrix
def test_the_search_of_a_table_is_proved(images):
    _, original, narrow, wide = images
    after, before = (casehard.prove(original, image, second_opinion=False) for image in (narrow, wide))
    assert after.blocks == before.blocks
    assert {one.address for one in after.unproved if one.subject != "datum"} <= {one.address for one in before.unproved}


def test_the_count_includes_what_only_a_table_reaches(images):
    board, _, narrow, wide = images
    after, before = (casehard.verify(image).callable for image in (narrow, wide))
    dropped = 1 if board.startswith("rv") else 2  # a `b .` behind the call of main, and the handler
    assert before.functions == before.by_any_pointer == after.functions + dropped
    assert after.by_any_pointer <= after.functions - 4
    assert 0 < after.instructions <= after.all_instructions


def test_the_count_does_not_rest_on_the_manifest(images, tmp_path):
    narrow = images[2]
    hints = manifest_of(narrow)
    code = casehard.verify(narrow).callable
    functions = tuple(span for span in hints.functions if span.start not in code.addresses)
    assert len(functions) < len(hints.functions)
    silent = patched(narrow, tmp_path / "silent.elf", new_manifest=replace(hints, functions=functions).to_bytes())
    counted = casehard.verify(silent).callable
    assert (counted.addresses, counted.all_instructions) == (code.addresses, code.all_instructions)
    assert counted.instructions >= code.instructions


@pytest.mark.parametrize("images", ["m3"], indirect=True)
def test_reports_and_budgets_have_the_count(images, tmp_path):
    _, original, narrow, wide = images
    code = casehard.verify(narrow).callable
    assert str(code) in casehard_command("gadgets", narrow, "--reachable").stdout
    assert str(code) in casehard_command("verify", narrow, "--format", "html").stdout

    def failures(image, budget):
        result = casehard.check([image], policy_file(tmp_path, f"[gadgets]\n{budget}"))
        return [finding.message for finding in result.images[0].findings]

    assert failures(narrow, f'callable = {code.functions}\ncallable-code = "100%"') == []
    assert failures(narrow, 'callable = 3\ncallable-code = "0%"') == [
        f"{code.functions} functions are callable; the budget is 3",
        f"{code.instructions} instructions are callable code; the budget is 0",
    ]
    assert failures(original, "callable = 1000") == ["not all five properties hold, so nothing bounds callable"]

    report, stored = as_json("verify", wide), tmp_path / "stored.json"
    stored.write_text(json.dumps(report))
    changes = {change.what: change.new for change in casehard.diff(stored, narrow).images[0].changes}
    assert changes["callable functions"] == code.functions
    del report["callable"]  # as release 0.1 wrote it
    stored.write_text(json.dumps(report))
    assert "callable functions" in casehard.diff(stored, narrow).images[0].not_compared
