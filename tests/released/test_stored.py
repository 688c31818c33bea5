"""Images, policies, baselines and keys that earlier releases wrote still open, and keep their verdict."""

import json
from pathlib import Path

import pytest

import casehard
from casehard.image.files import load
from tests.released.store import GATED, KEY, NONCE
from tests.support import as_json, casehard_command
from tests.support.rtos import address_of

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/verdicts.json"))
STORED = [(folder, record) for folder in RELEASES for record in json.loads((folder / "verdicts.json").read_text())]
# The images that have lost their recorded verdict since, each with its withdrawn routines and their flaws.
WITHDRAWN = {
    **{
        f"{program}-m33-{isolation}.elf": [("enter", "Non-secure state")]
        for program in ("bare", "kernel")
        for isolation in ("mpu", "checks")
    },
    **{
        f"kernel-{board}-{isolation}.elf": [("enter", "where a task resumes")]
        for board in ("m3", "m4f")
        for isolation in ("mpu", "checks")
    },
    "kernel-m0-checks.elf": [("enter", "where a task resumes")],
    "kernel-m3-listed.elf": [("enter", "where a task resumes"), ("filter", "a word behind the table")],
}


def each(applies=lambda record: True):
    chosen = [(folder, record) for folder, record in STORED if applies(record)]
    names = [f"{folder.name}/{record['image']}" for folder, record in chosen]
    return pytest.mark.parametrize("stored", chosen, ids=names, indirect=True)


@pytest.fixture
def stored(request, monkeypatch):
    folder, record = request.param
    monkeypatch.chdir(folder)
    return record


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def in_release(request, monkeypatch):
    monkeypatch.chdir(request.param)


def key_of(record):
    return ["--key", KEY] if record.get("masked") else []


def with_symbols(image):
    return image if image.endswith(".elf") else f"{image}.elf"


def is_rewritten_in_place(record):
    """Tells whether an image has a map of its addresses. Masked images, objects and images with enclaves have none."""
    return record["image"].startswith(("bare", "kernel", "domains")) and not record["masked"]


@each(lambda record: record["image"] in WITHDRAWN)
def test_an_image_with_a_flaw_loses_its_verdict_to_that_alone(stored):
    policy = ["--policy", stored["policy"]] if stored["policy"] else []
    findings = as_json("verify", stored["image"], *policy, status=1)["findings"]
    findings.sort(key=lambda finding: finding["message"])
    for finding, (routine, flaw) in zip(findings, WITHDRAWN[stored["image"]], strict=True):
        assert finding["rule"] == "withdrawn-routine"
        assert finding["message"].startswith(f"routine {routine}, as released with casehard 0.1, is withdrawn")
        assert flaw in finding["message"]


@each(lambda record: record["image"] not in WITHDRAWN)
def test_the_verdict_is_the_one_that_the_release_gave(stored):
    policy = ["--policy", stored["policy"]] if stored["policy"] else []
    verdict = as_json("verify", stored["image"], *policy, *key_of(stored))
    assert {entry["name"]: entry["status"] for entry in verdict["properties"]} == stored["properties"]


@each()
def test_gadgets_are_counted_and_compared_with_the_original(stored):
    assert as_json("gadgets", stored["image"], *key_of(stored))["summary"]["found"] > 0
    assert as_json("diff", stored["original"], stored["image"], *key_of(stored))["changed"]


@each()
def test_inspect_knows_it_for_hardened(stored):
    done = casehard_command("inspect", stored["image"])
    assert (done.exit_code, "already hardened" in done.stdout) == (0, True)


@each(is_rewritten_in_place)
def test_locate_finds_main(stored):
    old, new = (address_of(load(Path(name)), "main") for name in (stored["original"], with_symbols(stored["image"])))
    found = casehard.locate(stored["image"], new, original=stored["original"])
    assert (found.name, found.original_address) == ("main", old)


@each(lambda record: record.get("prints"))
def test_it_runs_on_the_model(stored):
    done = casehard_command("run", stored["image"], *key_of(stored))
    assert (done.exit_code, done.stdout) == (0, stored["prints"])


@pytest.mark.usefixtures("in_release")
def test_a_risc_v_kernel_with_inline_checks_is_proved_but_for_its_switch():
    proof = casehard.prove("originals/kernel-rv32.elf", "kernel-rv32-checks.elf", jobs=1, second_opinion=False)
    assert (proof.refuted, proof.unknown, proof.passed) == (0, 1, True)


@pytest.mark.usefixtures("in_release")
def test_the_baseline_knows_every_finding():
    gate, sound = ["--policy", "strict.toml"], [image for image in GATED if image not in WITHDRAWN]
    assert as_json("check", *sound, *gate, "--baseline", "baseline.json")["passed"]
    assert casehard_command("check", *sound, *gate).exit_code == 1
    assert casehard_command("check", *GATED, *gate, "--baseline", "baseline.json").exit_code == 1  # but no later flaw


@pytest.mark.usefixtures("in_release")
def test_the_signed_report_is_accepted_for_its_nonce_only():
    words = ["attest", "attestation.txt", "enclaves-rv32.elf", "--key", KEY, "--nonce"]
    assert casehard_command(*words, NONCE).exit_code == 0
    assert casehard_command(*words, "00" * 32).exit_code == 1
