"""A stored image keeps its verdict when a routine changes, and loses it only to a withdrawal or a forgery."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import casehard
from casehard.image.files import load
from casehard.model.manifest import SECTION
from casehard.pipelines.common import read_hardened_elf
from casehard.pipelines.proof import altered_routines
from casehard.runtime import listing as listing_module
from casehard.runtime.enclaves import shipped
from casehard.runtime.listing import listings
from casehard.runtime.sfi import guards
from casehard.runtime.template import digest
from casehard.verify import released
from tests.released.store import KEY
from tests.support import as_json, casehard_command, manifest_of, patched, routine_address

STORED = Path(__file__).parents[1] / "released" / "0.1"
ORIGINAL, OF_FIRST_RELEASE = STORED / "originals" / "bare-m3.elf", STORED / "bare-m3-mpu.elf"
FLAW = "a handler can step over a check"
INDEPENDENT = "mov r3, lr\n", "mov r4, sp\n"  # two instructions of `enter`, one after the other


def harden(output):
    casehard.harden(ORIGINAL, output, casehard.Options(isolation="mpu", boot_test=False))
    return output


@pytest.fixture(scope="module")
def of_today(tmp_path_factory):
    return harden(tmp_path_factory.mktemp("today") / "hardened.elf")


@pytest.fixture(params=["0.1", "today"])
def yesterdays(request, of_today):
    return OF_FIRST_RELEASE if request.param == "0.1" else of_today


def findings_of(image, *words):
    return {(one["rule"], one["message"]) for one in as_json("verify", image, *words, status=1)["findings"]}


def rules_of(image, *words):
    return {rule for rule, _ in findings_of(image, *words)}


def holds(image):
    result = casehard.verify(image)
    return result.passed and not result.findings


def swapped(template):
    first, second = INDEPENDENT
    assert first + second in template
    return template.replace(first + second, second + first)


def change(monkeypatch, key, edit):
    """Does what a developer does: edits a listing, and adds the row for it."""
    listing, rows = listings()[key], released.rows()
    monkeypatch.setattr(listing, "template", template := edit(listing.template))
    row = released.Row(key, "0.3", len(template), digest(template.encode()))
    monkeypatch.setattr(released, "rows", lambda: [*rows, row])


def withdraw(monkeypatch, key, only_if=""):
    rows = [row._replace(flaw=FLAW, only_if=only_if) if row.key == key else row for row in released.rows()]
    monkeypatch.setattr(released, "rows", lambda: rows)


def with_manifest(image, output, writes=(), **changes):
    return patched(image, output, writes, replace(manifest_of(image), **changes).to_bytes())


def code_of_enter(image):
    return load(image).read(routine_address(image, "enter"), 64)


def test_the_manifest_records_the_release_and_the_templates(of_today):
    manifest = manifest_of(of_today)
    assert manifest.release == casehard.__version__
    assert manifest.templates["thumb/enter"] == listings()["thumb/enter"].template
    assert "thumb/writable" not in manifest.templates


def test_the_manifest_of_the_first_release_is_migrated():
    assert json.loads(load(OF_FIRST_RELEASE).section(SECTION).data)["version"] == 1
    assert manifest_of(OF_FIRST_RELEASE).release == "0.1"


def test_yesterdays_image_verifies_after_a_routine_has_changed(yesterdays, of_today, monkeypatch, tmp_path):
    change(monkeypatch, "thumb/enter", swapped)
    tomorrows = harden(tmp_path / "tomorrow.elf")
    assert code_of_enter(tomorrows) != code_of_enter(of_today)
    assert holds(tomorrows)
    assert holds(yesterdays)


def test_a_withdrawn_routine_is_named_and_the_image_still_opens(yesterdays, monkeypatch):
    withdraw(monkeypatch, "thumb/enter")
    monkeypatch.setattr(listing_module, "expand", refusing("from_main_stack", listing_module.expand))
    release = "0.1" if yesterdays == OF_FIRST_RELEASE else released.rows_of("thumb/enter")[-1].release
    message = f"routine enter, as released with casehard {release}, is withdrawn: {FLAW}"
    assert findings_of(yesterdays) == {("withdrawn-routine", message)}
    result = casehard.verify(yesterdays)
    assert {verdict.status for verdict in result.properties} == {"fails"}
    assert "harden the original image again" in result.findings[0].remedy
    address = hex(routine_address(yesterdays, "enter"))
    for words in (["inspect"], ["gadgets"], ["diff", ORIGINAL]):
        assert casehard_command(*words, yesterdays).exit_code == 0
    assert "enter" in casehard_command("locate", yesterdays, address).stdout


def test_no_proof_rests_on_a_withdrawn_routine(monkeypatch):
    withdraw(monkeypatch, "thumb/enter")
    assert [FLAW in one.reason for one in altered_routines(read_hardened_elf(OF_FIRST_RELEASE))] == [True]


def refusing(word, expand):
    def guarded(template, *more):
        assert word not in template, "a template that is not accepted was expanded"
        return expand(template, *more)

    return guarded


def test_a_flaw_of_some_images_costs_the_others_nothing(monkeypatch):
    withdraw(monkeypatch, "thumb/enter", only_if="has_msplim")
    assert holds(OF_FIRST_RELEASE)
    assert rules_of(STORED / "bare-m33-mpu.elf") == {"withdrawn-routine"}


def test_a_withdrawn_risc_v_store_check_is_the_only_finding_and_the_image_runs(monkeypatch):
    withdraw(monkeypatch, "riscv/check_store")
    assert rules_of(STORED / "bare-rv32-checks.elf") == {"withdrawn-routine"}
    assert casehard_command("run", STORED / "bare-rv32-checks.elf").exit_code == 0


def test_a_forged_template_earns_nothing_although_the_bytes_agree(of_today, monkeypatch, tmp_path):
    with monkeypatch.context() as forger:
        change(forger, "thumb/enter", swapped)
        forged = harden(tmp_path / "forged.elf")
    assert rules_of(forged) == {"altered-routine"}
    assert rules_of(with_manifest(forged, tmp_path / "as-old.elf", release="0.1")) == {"altered-routine"}
    later = with_manifest(forged, tmp_path / "later.elf", release="99.1")
    ((rule, message),) = findings_of(later)
    assert (rule, "99.1" in message) == ("unknown-routine", True)
    assert holds(with_manifest(of_today, tmp_path / "known.elf", release="99.1"))


@pytest.mark.parametrize(
    "forge",
    [
        lambda templates: "",
        lambda templates: templates["thumb/leave"],  # accepted, but for another routine
        lambda templates: listings()["armv6m/enter"].template,  # and for another core
        lambda templates: "\ud800 forged",
        lambda templates: ".rept 1000\n" * 100_000 + "forged",
    ],
    ids=["empty", "other routine", "other core", "no text", "oversized"],
)
def test_a_template_without_a_row_is_not_expanded(of_today, forge, monkeypatch, tmp_path):
    templates = manifest_of(of_today).templates
    forged = with_manifest(of_today, tmp_path / "forged.elf", templates=templates | {"thumb/enter": forge(templates)})
    monkeypatch.setattr(listing_module, "expand", refusing("forged", listing_module.expand))
    ((rule, message),) = findings_of(forged)
    assert (rule, "does not know this routine enter" in message) == ("altered-routine", True)


def test_the_sequences_of_a_masked_image_are_its_own(monkeypatch):
    words = [STORED / "bare-rv32-sealed.elf", "--key", STORED / KEY]
    for key in ("masking/save_masks", "masking/restore_masks"):
        change(monkeypatch, key, lambda template: "addi zero, zero, 0\n" + template)
    assert as_json("verify", *words)["passed"]
    withdraw(monkeypatch, "masking/restore_masks")
    assert rules_of(*words) == {"withdrawn-routine"}
    assert [casehard_command(command, *words).exit_code for command in ("gadgets", "run")] == [0, 0]


def test_an_enclave_image_is_judged_by_the_row_of_its_monitor(monkeypatch, tmp_path):
    words = [STORED / "enclaves-rv32.elf", "--policy", STORED / "enclaves.toml"]
    monkeypatch.setattr(shipped, "FOLDER", tmp_path)  # today's monitor is of no concern
    monkeypatch.setattr(shipped, "shipped", shipped.shipped.__wrapped__)
    assert as_json("verify", *words)["passed"]
    withdraw(monkeypatch, "enclaves/rv32")
    message = f"the monitor, as released with casehard 0.1, is withdrawn: {FLAW}"
    assert findings_of(*words) == {("withdrawn-routine", message)}
    assert casehard_command("inspect", words[0]).exit_code == 0


def test_the_sequences_of_confined_objects_are_those_of_the_first_release():
    """They are no templates. To change one, add its new form to guards.py, and let the walk match both."""
    words = [*guards.check_return(9), *guards.set_sp(1, 9), *guards.jump(1, 9, 3), *guards.entry_wrapper()]
    assert digest(repr([guards.SAVE_RETURN, *words]).encode())[:16] == "8038c7381572620e"


def test_a_character_that_cannot_be_encoded_does_not_pass_for_a_question_mark(of_today, monkeypatch):
    change(monkeypatch, "thumb/enter", lambda template: '.asciz "?"\n')
    manifest = replace(manifest_of(of_today), templates={"thumb/enter": '.asciz "\ud800"\n'})
    with pytest.raises(released.NotAcceptedError):
        released.accepted_template(manifest, "thumb/enter", "routine enter", {})
