"""`explain`: the rules and the built-in policies in words."""

from __future__ import annotations

import textwrap
from importlib.resources import files

from casehard.model.errors import InputError
from casehard.model.findings import Property
from casehard.model.spelling import hint
from casehard.policies import rules
from casehard.policies.policy import BUILT_IN

_WIDTH = 100


def built_in_text(name: str) -> str:
    return files(__package__).joinpath("builtin", f"{name}.toml").read_text(encoding="utf-8")


def _index(ids: list[str]) -> str:
    return "".join(f"{name:24}{rules.ALL[name].summary}\n" for name in ids)


def explain(name: str | None) -> str:
    """A rule, a property's rules, a built-in policy's text, or with no name a list of all."""
    if name is None:
        return f"{_index(list(rules.ALL))}\nBuilt-in policies: {', '.join(BUILT_IN)}\n"
    if name in BUILT_IN:
        return built_in_text(name)
    if name in tuple(Property):
        broken_by = [rule.id for rule in rules.ALL.values() if name in rule.breaks]
        return f"{name} is a property. It fails with a finding of any of these rules:\n\n{_index(broken_by)}"
    if name not in rules.ALL:
        raise InputError(f"unknown rule {name!r}{hint(name, [*rules.ALL, *BUILT_IN, *map(str, Property)])}")
    rule = rules.ALL[name]
    breaks = [f"Breaks: {', '.join(rule.breaks)}"] if rule.breaks else []
    paragraphs = [f"{rule.id}: {rule.summary}", rule.meaning, *breaks, f"Remedy: {rule.remedy}"]
    return "\n\n".join(textwrap.fill(text, _WIDTH, break_on_hyphens=False) for text in paragraphs) + "\n"
