"""Every command's real result, in every format."""

import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from check_jsonschema.builtin_schemas import get_builtin_schema

from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from corpus.build import build
from tests.support import casehard_command
from tests.support.programs import cortex_m
from tests.support.schemas import sarif_schema

ROOT = Path(__file__).parents[2]
HOSTILE = "</script><img src=x>\x1b[2J[/red]&]]>"
COMMANDS = {
    "inspect": ["named.elf"],
    "harden": ["named.elf", "-o", "out.elf", "--policy", "kage"],
    "verify": ["named.elf"],
    "gadgets": ["named.elf"],
    "check": ["named.elf", "missing.elf", "sample.elf", "--policy", "kage", "--baseline", "sample.elf"],
    "diff": ["sample.elf", "named.elf"],
}


@pytest.fixture
def folder(sample, monkeypatch):
    monkeypatch.chdir(sample.parent)
    image = load(cortex_m(sample.with_name("named.elf"), main="cpsid i; bx lr"))
    symbols = tuple(replace(symbol, name=HOSTILE) if symbol.name == "main" else symbol for symbol in image.symbols)
    Path("named.elf").write_bytes(write_elf(replace(image, symbols=symbols)))


def _sarif(*words):
    document = json.loads(casehard_command(*words, "--format", "sarif").stdout)
    jsonschema.validate(document, json.loads(sarif_schema().read_text()))
    return document["runs"][0]


@pytest.mark.toolchain
@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("command", COMMANDS)
def test_each_format_is_well_formed_and_keeps_names_as_text(command):
    words = command, *COMMANDS[command]
    reports = {style: casehard_command(*words, "--format", style) for style in ("text", "json", "junit", "html")}
    assert len({done.exit_code for done in reports.values()}) == 1
    assert json.loads(reports["json"].stdout)["command"] == command
    assert _sarif(*words)["tool"]["driver"]["name"] == "casehard"
    suites = ElementTree.fromstring(reports["junit"].stdout)
    assert (int(suites.get("failures")) + int(suites.get("errors")) > 0) == (
        reports["json"].exit_code != 0
    ) or command == "diff"
    assert not any("\x1b" in done.stdout for done in reports.values())
    assert "<img" not in reports["html"].stdout
    assert ("<img src=x>\\x1b[2J[/red]" in reports["text"].stdout) == (command not in ("inspect", "verify"))


@pytest.mark.toolchain
def test_sarif_points_to_the_source_line_where_there_is_dwarf(monkeypatch):
    monkeypatch.chdir(ROOT)
    image = build("unsupported-own_mpu", "m3", "gcc", "-O1 -g").with_name("full.elf")
    result = next(
        result for result in _sarif("check", image, "--policy", "audit")["results"] if "write" in result["ruleId"]
    )
    place = result["locations"][0]["physicalLocation"]
    line = Path(place["artifactLocation"]["uri"]).read_text().splitlines()[place["region"]["startLine"] - 1]
    assert "REG(0xE000ED94) = value" in line


def test_the_ci_steps_in_the_manual_are_valid_and_run(sample, monkeypatch):
    github, gitlab = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "ci.md").read_text(), re.DOTALL)
    jsonschema.validate(yaml.safe_load(github.replace("\non:", '\n"on":')), get_builtin_schema("github-workflows"))
    jsonschema.validate(yaml.safe_load(gitlab), get_builtin_schema("gitlab-ci"))
    monkeypatch.chdir(sample.parent)
    Path("build").mkdir()
    Path("casehard.toml").write_text(casehard_command("init", sample).stdout)
    casehard_command("harden", sample, "-o", "build/firmware.elf")
    commands = re.findall(r"casehard (check .*?)(?: \|\|.*)?$", github + gitlab, re.MULTILINE)
    assert [casehard_command(*command.split()).exit_code for command in commands] == [0] * 4
    assert {path.suffix for path in Path().glob("casehard.*")} == {".toml", ".sarif", ".xml", ".html"}
