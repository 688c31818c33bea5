import gzip
import hashlib
import json
import re
from dataclasses import replace

import pytest
from jsonschema import Draft4Validator

from casehard.model.assessment import Level, SourceLine, Standing
from casehard.model.findings import Rule
from casehard.reports import as_sarif
from casehard.reports.as_sarif import render_sarif
from tests.reports.overviews import (
    HOSTILE_AS_SHOWN,
    WAIVERS,
    finding,
    full_image,
    hostile_overview,
    image,
    overview,
    unreadable,
)
from tests.support.schemas import sarif_schema


def run_of(shown):
    """Returns the log's only run, once the log has passed the official schema."""
    log = json.loads(render_sarif(shown))
    Draft4Validator(json.loads(sarif_schema().read_bytes())).validate(log)
    [run] = log["runs"]
    return run


def results_of(*findings):
    return run_of(overview(image(findings=findings)))["results"]


def notifications_of(run):
    return [entry["message"]["text"] for entry in run["invocations"][0]["toolExecutionNotifications"]]


def place_of(result):
    physical = result["locations"][0]["physicalLocation"]
    return physical["artifactLocation"]["uri"], physical["region"]["startLine"]


def fingerprints_of(*images):
    results = run_of(overview(*images))["results"]
    return [result["partialFingerprints"]["primaryLocationLineHash"] for result in results]


def test_a_clean_run_names_its_rules_and_has_no_results():
    run = run_of(overview(image(), passed=None, policy=None))
    assert run["results"] == []
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["unchecked-call", "unconfined-store"]


def test_each_result_points_to_a_rule_with_all_that_github_requires():
    shown = overview(full_image(), unreadable())
    shown.rules["unchecked-call"] = Rule("unchecked-call", "", "{long} " * 500, "")
    run = run_of(shown)
    rules = run["tool"]["driver"]["rules"]
    assert [rules[result["ruleIndex"]]["id"] for result in run["results"]] == [
        result["ruleId"] for result in run["results"]
    ]
    for rule in rules:
        assert 0 < len(rule["shortDescription"]["text"]) <= 1024
        assert 0 < len(rule["fullDescription"]["text"]) <= 1024
        assert rule["help"]["text"]


def test_a_result_lies_at_its_source_line_or_else_at_the_top_of_the_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = [SourceLine(str(tmp_path / "src/my uart.c"), 42), SourceLine("main.c", 0), SourceLine("", 3), None]
    results = results_of(*(finding(source=source, address=0xFFFF_8000_0000_1234) for source in sources))
    assert [place_of(result) for result in results] == [("src/my%20uart.c", 42), *[("build/app.elf", 1)] * 3]
    assert all("build/app.elf at 0xffff800000001234" in result["message"]["text"] for result in results)


def test_fingerprints_survive_relinking_and_never_coincide():
    alike = [finding(), finding(address=0x0800_4000), finding(fingerprint=""), finding(rule="unchecked-call")]
    moved = [replace(one, address=one.address + 64) for one in alike]
    before = fingerprints_of(image("a.elf", alike), image("b.elf", alike))
    assert len(set(before)) == 8
    assert fingerprints_of(image("./b.elf", moved)) == before[4:]


@pytest.mark.parametrize(
    ("level", "standing", "reported", "state"),
    [
        (Level.ERROR, Standing.OPEN, "error", None),
        (Level.WARNING, Standing.OPEN, "warning", None),
        (Level.WARNING, Standing.NEW, "error", "new"),
        (Level.NOTE, Standing.NEW, "note", "new"),
        (Level.ERROR, Standing.KNOWN, "error", "unchanged"),
        (Level.ERROR, Standing.WAIVED, "note", None),
    ],
)
def test_levels_follow_the_gate(level, standing, reported, state):
    [result] = results_of(finding(level=level, standing=standing))
    assert (result["level"], result.get("baselineState")) == (reported, state)


def test_a_waived_finding_is_suppressed_and_says_so_where_suppressions_are_ignored():
    new, waived = results_of(finding(standing=Standing.WAIVED, waiver="boot only"), finding(standing=Standing.NEW))
    assert waived["suppressions"] == [{"kind": "external", "status": "accepted", "justification": "boot only"}]
    assert waived["message"]["text"].startswith("Waived: boot only\n")
    assert (new["suppressions"], waived["baselineState"]) == ([], "unchanged")


def test_an_unreadable_image_is_a_result():
    [result] = run_of(overview(image(), unreadable()))["results"]
    assert (result["ruleId"], result["level"]) == ("unreadable-image", "error")
    assert place_of(result) == ("build/broken.elf", 1)
    assert "cut short" in result["message"]["text"]


def test_idle_waivers_and_omissions_are_notifications():
    assert notifications_of(run_of(overview(full_image(), image("b.elf"), waivers=WAIVERS))) == [
        "The waiver of unchecked-call (function old_hook) is unused: removed in the next release",
        "The waiver of gadget-budget (every image) expired on 2020-06-01: until the parser is replaced",
        "Not analysed in 1 of 2 images: code in RAM",
    ]


def test_text_from_an_image_is_no_link_and_no_placeholder():
    run = run_of(hostile_overview())
    escape = r"\\([\\\[\]])|\{(\{)|\}(\})"
    for text in [*(result["message"]["text"] for result in run["results"]), *notifications_of(run)]:
        assert not set(re.sub(escape, "", text)) & set("[]{}\\")
        assert HOSTILE_AS_SHOWN in re.sub(escape, r"\1\2\3", text)


def test_past_25000_results_the_failing_ones_are_kept():
    notes = [finding(level=Level.NOTE, instructions=(), function="")] * 25_000
    [run] = json.loads(render_sarif(overview(image(findings=[*notes, finding()]), unreadable())))["runs"]
    assert len(run["results"]) == 25_000
    assert [result["level"] for result in run["results"][:3]] == ["error", "error", "note"]
    assert re.match("2 of 25002 findings are left out .* 0 of those fail", notifications_of(run)[0])


def test_a_log_is_cut_to_its_compressed_size(monkeypatch):
    monkeypatch.setattr(as_sarif, "MOST_GZIPPED_BYTES", 20_000)
    noise = [hashlib.shake_128(bytes([number])).hexdigest(300) for number in range(200)]
    notes = [finding(level=Level.NOTE, message=message) for message in noise]
    log = render_sarif(overview(image(findings=[*notes, finding(function="f" * 10**6)])))
    [run] = json.loads(log)["runs"]
    assert 15_000 < len(gzip.compress(log.encode())) <= 20_000
    assert run["results"][0]["level"] == "error"
    assert notifications_of(run)[0].startswith(f"{201 - len(run['results'])} of 201 findings are left out")
