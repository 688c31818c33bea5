import contextlib
import json
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import casehard
from casehard.policies import rules
from casehard.policies.policy import BUILT_IN
from tests.support import casehard_command

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLE = re.search(r"```toml\n(.*?)```", (DOCS / "policies.md").read_text(), re.DOTALL)[1]

MISTAKES = {
    'extend = "hardened"': "extend: unknown key; did you mean 'extends'",
    'extends = "hardend"': "did you mean 'hardened'",
    'extends = "missing.toml"': "extends: cannot read",
    "[gadget]\nreachable = 1": "gadget: unknown key; did you mean 'gadgets'",
    "[gadgets]\nreachble = 1": "gadgets.reachble: unknown key; did you mean 'reachable'",
    "[gadgets]\nunconfined_store = 1": "did you mean 'unconfined-store'",
    "[gadgets]\nReachable = 1": "did you mean 'reachable'",
    '[gadgets]\nextends = "kage"': "gadgets.extends: unknown key; it belongs before the first table",
    "[gadgets]\nreachable = true": "gadgets.reachable: expected a count",
    "[gadgets]\nreachable = 0.02": "gadgets.reachable: expected a count",
    "[gadgets]\nreachable = -1": "gadgets.reachable: expected a number from 0 up",
    '[gadgets]\nreachable = "200%"': "more than all gadgets",
    "[gadgets]\ndepth = 0": "gadgets.depth",
    '[require]\nforward_cfi = "holds"': "require.forward_cfi: unknown key; did you mean 'forward-cfi'",
    '[require]\nforward-cfi = "hold"': "require.forward-cfi: unknown value 'hold'; did you mean 'holds'",
    "[require]\nforward-cfi = true": "require.forward-cfi: unknown value",
    'require = ["forward-cfi"]': "require: expected a table",
    '[rules]\nsystem-calls = "error"': "did you mean 'system-call'",
    '[target]\nram = "0x20000000:64K"': "target.ram: expected a list",
    '[target]\nram = ["0x20000000"]': "target.ram[1]: '0x20000000' is not ORIGIN:LENGTH",
    '[target]\nram = ["0:1M"]\nflash = ["0:1M"]': "overlaps RAM",
    '[harden]\npasses = ["shadow_stack"]': "did you mean 'shadow-stack'",
    '[harden]\nreclaim = "no"': "harden.reclaim: expected true or false",
    '[forbid]\ninstructions = ["bkkpt"]': "did you mean 'bkpt'",
    '[forbid]\ninstructions = ["msr contrl"]': "did you mean 'control'",
    '[forbid]\ninstructions = ["svc, cpsid"]': "one instruction to a pattern",
    '[forbid]\ninstructions = ["primask"]': "unknown mnemonic 'primask'",
    '[forbid]\ninstructions = [""]': "does not start with a mnemonic",
    '[trusted]\nentries = ["enter"]': "there is no trusted code",
    '[[waivers]]\nrule = "system-call"': "waivers[1].reason: missing",
    '[[waivers]]\nrule = "system-call"\nreason = " "': "waivers[1].reason: expected text that is not blank",
    '[[waivers]]\nrule = "system-call"\nreason = "x"\nexpire = 2020-01-01': "did you mean 'expires'",
    '[[waivers]]\nrule = "system-call"\nreason = "x"\nexpires = "soon"': "expires: expected a date",
    "[gadgets]\nfound = 1\nfound = 2": "line 4",
    "a = " + "[" * 5000: "nest too deeply",
    ".".join("a" * 5000) + " = 1": "line 2 nests too deeply",
}


@pytest.mark.parametrize("text", MISTAKES, ids=lambda text: text[:40])
def test_a_mistake_gets_status_2_with_the_file_the_key_and_the_spelling(policy, sample, text):
    done = casehard_command("check", sample, "--policy", policy(text))
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "policy.toml: " in done.stderr
    assert MISTAKES[text] in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "start the file with version = 1"), ("version = 2", "not 2"), ("version = true", "not True"),
     ("version = 1", "checks nothing")],
)  # fmt: skip
def test_a_policy_needs_its_version_and_something_to_check(sample, text, cause):
    sample.with_name("policy.toml").write_text(text)
    done = casehard_command("check", sample, "--policy", sample.with_name("policy.toml"))
    assert (done.exit_code, cause in done.stderr) == (2, True)


def test_a_cycle_is_named(policy):
    policy('extends = "../a.toml"', "inner/b.toml")
    with pytest.raises(casehard.InputError, match=r"extends: a cycle, \S+a.toml -> \S+b.toml -> \S+a.toml"):
        casehard.load_policy(policy('extends = "inner/b.toml"', "a.toml"))


def test_a_policy_adds_to_lists_of_code_and_overrides_the_rest(policy):
    base = 'extends = "kage"\n[target]\nram = ["0x20000000:4K"]\nstack = "1K"\n[forbid]\ninstructions = ["svc"]'
    policy(base, "shared/base.toml")
    own = '[target]\nram = ["0x10000000:8K"]\n[forbid]\ninstructions = ["bkpt"]\n[rules]\ntrusted-entry = "off"'
    loaded = casehard.load_policy(policy(f'extends = "shared/base.toml"\n{own}'))
    assert loaded.options == casehard.Options(ram=(casehard.Range(0x1000_0000, 0x1000_2000),), stack=1024)
    assert (loaded.forbidden, loaded.levels, len(loaded.required)) == (
        ("svc", "bkpt"),
        {"privileged-write": "error"},
        5,
    )


def test_no_file_takes_the_place_of_a_built_in_policy(policy, sample, monkeypatch):
    monkeypatch.chdir(policy('[gadgets]\nfound = "100%"', "hardened").parent)
    assert casehard_command("check", sample, "--policy", "hardened").exit_code == 1
    assert casehard_command("check", sample, "--policy", "./hardened").exit_code == 0


def test_a_second_policy_is_not_dropped(sample):
    assert casehard_command("check", sample, "--policy", "hardened", "--policy", "audit").exit_code == 2


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("\n\n" + text.replace("\n", "\n\n")).encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: re.sub("0x([0-9a-f]+)", lambda digits: "0x" + digits[1].upper(), text).rstrip().encode(),
    ],
)
def test_a_policy_as_people_save_it_reads_like_a_clean_one(tmp_path, save):
    path = tmp_path / "policy.toml"
    path.write_text(EXAMPLE)
    clean = casehard.load_policy(path)
    path.write_bytes(save(EXAMPLE))
    assert casehard.load_policy(path) == clean != replace(clean, waivers=())


def test_the_published_schema_is_current_and_agrees_with_the_reader():
    published = (DOCS / "policy.schema.json").read_text()
    assert casehard_command("schema").stdout == published
    jsonschema.Draft202012Validator.check_schema(json.loads(published))
    validator = jsonschema.Draft202012Validator(json.loads(published))

    def is_valid(text):
        return validator.is_valid(json.loads(json.dumps(tomllib.loads(text), default=str)))

    assert all(map(is_valid, [EXAMPLE, *(casehard_command("explain", name).stdout for name in BUILT_IN)]))
    assert not any(
        is_valid(f"version = 1\n{text}")
        for text, cause in MISTAKES.items()
        if "unknown key" in cause or "unknown value" in cause
    )


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(EXAMPLE)), st.integers(0, 12), st.text(' "[]=.,\n%*x0-{}', max_size=4))
def test_a_damaged_policy_loads_or_gets_one_of_our_errors(tmp_path, position, cut, inserted):
    (tmp_path / "policy.toml").write_text(EXAMPLE[:position] + inserted + EXAMPLE[position + cut :])
    with contextlib.suppress(casehard.InputError):
        assert casehard.load_policy(tmp_path / "policy.toml").name.endswith("policy.toml")


@pytest.mark.parametrize("rule", rules.ALL.values(), ids=lambda rule: rule.id)
def test_each_rule_is_explained_and_in_the_manual(rule):
    printed = " ".join(casehard_command("explain", rule.id).stdout.split())
    assert rule.meaning in printed
    assert rule.remedy in printed
    assert f"| `{rule.id}` |" in (DOCS / ("verifier.md" if rule.breaks else "rules.md")).read_text()


def test_explain_helps_with_a_mistyped_rule():
    done = casehard_command("explain", "unconfined_stores")
    assert (done.exit_code, "did you mean 'unconfined-store'" in done.stderr) == (2, True)
