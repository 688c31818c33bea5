"""The other commands, on masked images."""

import subprocess

import pytest

from casehard.model import manifest
from casehard.model.findings import MASKING_PROPERTIES, Property
from corpus.boards import BOARDS
from corpus.build import build
from tests.support import VIOLATION, as_json, casehard_command, manifest_of
from tests.support.masking import program

pytestmark = pytest.mark.toolchain

MASKED_FLOW, SEALED_MEMORY = '[require]\nmasked-flow = "conditional"\n', '[require]\nsealed-memory = "holds"\n'
NO_GADGETS = "[gadgets]\nreachable = 0\n"


def met(document):
    return {verdict["name"]: verdict["status"] for verdict in document["properties"] if verdict["status"] != "fails"}


def test_verify_derives_masked_flow_and_for_a_sealed_image_sealed_memory(tiny, tiny_sealed):
    masked, sealed = (as_json("verify", subject.path, "--key", subject.key) for subject in (tiny, tiny_sealed))
    assert met(masked) == {"masked-flow": "conditional"}
    assert met(sealed) == {"masked-flow": "conditional", "sealed-memory": "holds"}
    assert "nobody reads the image" in str(masked["properties"])
    assert "nobody reads the image" not in str(sealed["properties"])


@pytest.mark.parametrize("name", [name for name in Property if name not in MASKING_PROPERTIES])
def test_masking_meets_no_other_requirement(tiny, tmp_path, name):
    (policy := tmp_path / "gate.toml").write_text(f'version = 1\n[require]\n{name} = "conditional"\n')
    for command in ("check", "verify"):
        assert casehard_command(command, tiny.path, "--key", tiny.key, "--policy", policy).exit_code == 1


@pytest.mark.parametrize("image", ["small", "small_sealed"])
def test_gadgets_are_counted_for_an_attacker_with_and_without_the_key(request, image):
    subject = request.getfixturevalue(image)
    census = as_json("gadgets", subject.path, "--key", subject.key)
    assert census["summary"]["reachable"] == subject.result.gadgets_after.reachable < 5  # whole functions
    assert census["with_key"]["reachable"] == census["with_key"]["found"] == census["summary"]["found"] > 100
    assert census["with_key"]["stitchable"] == subject.result.gadgets_with_key.stitchable > 0

    keyless = as_json("gadgets", subject.path)
    assert keyless["with_key"] is None
    assert "without --key" in keyless["not_analysed"][0]
    assert keyless["summary"]["found"] < census["summary"]["found"] / 10


@pytest.mark.parametrize(
    ("image", "has_key", "text", "rules"),
    [
        ("masked", True, MASKED_FLOW, set()),
        ("sealed", True, MASKED_FLOW, set()),
        ("sealed", True, SEALED_MEMORY, set()),
        ("masked", True, SEALED_MEMORY, {"not-sealed"}),
        ("plain", True, MASKED_FLOW, {"not-masked"}),
        ("plain", False, SEALED_MEMORY, {"not-masked"}),
        ("masked", False, MASKED_FLOW, {"no-key"}),
        ("sealed", False, SEALED_MEMORY, {"no-key"}),
        ("masked", True, '[require]\nforward-cfi = "conditional"', {"only-masked"}),
        ("masked", True, MASKED_FLOW + NO_GADGETS, set()),
        ("masked", True, NO_GADGETS, {"gadget-budget"}),  # this policy has not accepted that masks stay secret
        ("sealed", False, "[gadgets]\nreachable = 1000", {"no-key"}),
        ("masked", True, '[forbid]\ninstructions = ["xori"]', {"forbidden-instruction"}),
        ("sealed", True, '[forbid]\ninstructions = ["xori"]', {"forbidden-instruction"}),
        ("sealed", False, '[forbid]\ninstructions = ["xori"]', {"no-key", "not-analysed"}),
        ("masked", True, "[growth]\nflash = 16", {"growth-limit"}),
        ("sealed", True, "[growth]\nflash = 16", {"not-analysed"}),
    ],
)
def test_check_judges_masked_images(tiny, tiny_sealed, tmp_path, image, has_key, text, rules):
    path = {"plain": tiny.original, "masked": tiny.path, "sealed": tiny_sealed.path}[image]
    (policy := tmp_path / "policy.toml").write_text(f"version = 1\n{text}")
    key_option = ["--key", tiny.key] if has_key else []
    report = as_json("check", path, "--policy", policy, *key_option, status=1 if rules else 0)
    assert {finding["rule"] for finding in report["images"][0]["findings"] if finding["level"] == "error"} == rules


def test_a_masked_manifest_on_a_plain_image_meets_no_gadget_budget(tiny, tmp_path):
    (copied := tmp_path / "manifest").write_bytes(manifest_of(tiny.path).to_bytes())
    forged, section = tmp_path / "forged.elf", f"{manifest.SECTION}={copied}"
    subprocess.run([BOARDS["rv32"].tool("objcopy"), "--add-section", section, tiny.original, forged], check=True)
    (policy := tmp_path / "policy.toml").write_text(f"version = 1\n{NO_GADGETS}")
    (image,) = as_json("check", forged, "--policy", policy, "--key", tiny.key, status=1)["images"]
    assert "wrong-mask" in {finding["rule"] for finding in image["findings"] if finding["level"] == "error"}


def test_inspect_knows_a_masked_image_without_its_key(tiny, tiny_sealed):
    assert as_json("inspect", tiny.path)["hardened"]
    assert as_json("inspect", tiny_sealed.path)["hardened"]


def test_inspect_tries_masking_and_makes_no_key(tiny, tmp_path):
    words = ("--pass", "instruction-masking", "--seal", "--key", tmp_path / "k")
    assert as_json("inspect", tiny.original, *words, "--stack", "4K")["obstacles"] == []
    (obstacle,) = as_json("inspect", build("riscv_idioms", "rv32-zb"), *words)["obstacles"]
    assert "the masked core has no" in obstacle["reason"]
    assert not (tmp_path / "k").exists()


def test_diff_shows_the_properties_that_masking_and_sealing_bring(tiny, tiny_sealed):
    def changes(old, new):
        (image,) = as_json("diff", old, new, "--key", tiny.key)["images"]
        return {change["what"]: (change["old"], change["new"]) for change in image["changes"]}

    assert changes(tiny.path, tiny.path) == {}
    assert changes(tiny.original, tiny.path)["masked-flow"] == ("fails", "conditional")
    assert changes(tiny.path, tiny_sealed.path)["sealed-memory"] == ("fails", "holds")


def test_run_exits_with_the_status_of_the_firmware(tiny, tiny_sealed):
    for words in ([tiny.original], [tiny.path, "--key", tiny.key], [tiny_sealed.path, "--key", tiny.key]):
        done = casehard_command("run", *words)
        assert (done.exit_code, done.stdout) == (7, "")
        assert "exited with status 7" in done.stderr


def test_run_passes_its_arguments_and_prints_the_console(small):
    safe, stopped = (casehard_command("run", small.path, "--key", small.key, name) for name in ("none", "inject"))
    assert (safe.exit_code, stopped.exit_code) == (0, VIOLATION)
    assert "SAFE\n" in safe.stdout
    assert stopped.stdout == "STARTED\n"
    assert "violation at 0x" in stopped.stderr


def test_run_stops_at_its_limit_on_steps(tiny):
    done = casehard_command("run", tiny.path, "--key", tiny.key, "--steps", 20)
    assert done.exit_code == 124
    assert "after 20 instructions" in done.stderr
    assert casehard_command("run", tiny.path, "--key", tiny.key, "--steps", 0).exit_code == 2


def test_run_names_an_architecture_that_it_cannot_run(sample, tmp_path):
    for image in (sample, program(tmp_path / "wide.elf", "rv64", main="ret")):
        done = casehard_command("run", image)
        assert done.exit_code == 2
        assert "runs only rv32" in done.stderr
