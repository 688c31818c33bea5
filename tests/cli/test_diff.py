import pytest

import casehard
from tests.support import as_json, casehard_command
from tests.support.programs import cortex_m


@pytest.fixture
def versions(tmp_path):
    calls = "push {r4, lr}; bl other; pop {r4, pc}"
    old = cortex_m(tmp_path / "old.elf", main=calls, other="cpsid i; bx lr")
    return old, cortex_m(tmp_path / "new.elf", other="msr control, r0; bx lr", main=calls)


def _report(command, image, *words):
    casehard_command(command, image, *words, "--report", image.with_suffix(".json"))
    return image.with_suffix(".json")


def _texts(findings):
    return [finding["instructions"] for finding in findings]


@pytest.mark.toolchain
def test_two_images(versions):
    (image,) = as_json("diff", *versions)["images"]
    assert (_texts(image["new_findings"]), _texts(image["fixed_findings"])) == ([["msr control, r0"]], [["cpsid i"]])
    assert "msr control, r0; bx lr" in {gadget["text"] for gadget in image["new_gadgets"]}
    assert "bx lr" not in {gadget["text"] for gadget in image["new_gadgets"] + image["gone_gadgets"]}
    printed = casehard_command("diff", *versions).stdout
    assert printed.index("New findings") < printed.index("msr control") < printed.index("Fixed findings")


@pytest.mark.toolchain
def test_two_reports_or_a_report_and_an_image(versions):
    old, new = (_report("check", image, "--policy", "audit") for image in versions)
    expected = as_json("diff", *versions)["images"][0]
    for pair in ((old, new), (old, versions[1])):
        (image,) = as_json("diff", *pair)["images"]
        assert [image[key] for key in ("changes", "new_findings")] == [expected["changes"], expected["new_findings"]]
        assert "single gadgets" in image["not_compared"]


@pytest.mark.toolchain
@pytest.mark.parametrize("words", [[], ["--fold"]])
def test_two_gadget_reports(versions, words):
    (image,) = as_json("diff", *(_report("gadgets", image, *words) for image in versions))["images"]
    assert image["new_gadgets"] == as_json("diff", *versions)["images"][0]["new_gadgets"] != []


def test_hardening_shows_as_a_change_and_a_copy_as_none(sample):
    output = sample.with_name("out.elf")
    report = _report("harden", sample, "-o", output)
    changes = {change.what: (change.old, change.new) for change in casehard.diff(sample, output).images[0].changes}
    assert changes["return-integrity"] == ("fails", "holds")
    assert changes["gadgets reachable"][0] > changes["gadgets reachable"][1]
    assert not casehard.diff(output, output).changed
    assert not casehard.diff(report, _report("verify", output)).changed


@pytest.mark.toolchain
def test_images_that_only_one_report_has(versions, tmp_path):
    for name, images in (("one", versions[:1]), ("two", versions)):
        casehard_command("check", *images, "--policy", "audit", "--report", tmp_path / f"{name}.json")
    images = casehard.diff(tmp_path / "one.json", tmp_path / "two.json").images
    assert [(image.old is None, image.changed) for image in images] == [(False, False), (True, True)]
