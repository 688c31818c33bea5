"""Names for findings that stay the same when an image is linked again."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from casehard.isa.instruction import Flow
from casehard.model.assessment import Level, PolicyFinding
from casehard.model.findings import Rule
from casehard.model.ranges import Range
from casehard.policies.rules import WRITABLE_CODE
from casehard.survey.code import site_at
from casehard.survey.subject import Subject
from casehard.verify.rules import NO_MANIFEST

_NUMBERS = re.compile(r"#?-?\b(?:0x[0-9a-f]+|\d+)\b|\.[wn]\b")
_GENERAL_REGISTER = re.compile(r"\b(?:[rxwast]\d\d?|ip|lr|sb|sl|fp)\b")
# How these come out depends on addresses and distances.
_VARY_WITH_LAYOUT = ("mov", "mvn", "ldr", "add", "sub", "adr", "cmp", "nop", "it", "udf")
# Stored baselines hold digests of the verifier's messages, in the words of release 0.1.
_RELEASED_WORDS = {"cookie": "token", "stack limit": "mark", "entry stub": "gate"}
_ABOUT_NO_FUNCTION = (NO_MANIFEST.id, WRITABLE_CODE.id)


class Draft(NamedTuple):
    """A finding, and what tells it from others of its rule in its function. That must hold no code address."""

    finding: PolicyFinding
    detail: str


def in_released_words(message: str) -> str:
    for now, then in _RELEASED_WORDS.items():
        message = message.replace(now, then)
    return message


def without_numbers(text: str) -> str:
    """The text without its numbers and width suffixes, which change when an image is linked again."""
    return _NUMBERS.sub("", text)


def essence(instruction: str, keep_numbers: bool = False) -> str:
    """An instruction's text without its general registers, which any edit of the function may change."""
    mnemonic, _, operands = instruction.partition(" ")
    text = f"{mnemonic} {_GENERAL_REGISTER.sub('', operands)}"
    return text if keep_numbers else without_numbers(text)


def draft(
    rule: Rule,
    level: Level,
    address: int | None,
    message: str,
    detail: str,
    *,
    text: str = "",
    amount: int | None = None,
) -> Draft:
    """A finding that still lacks its function and fingerprint. `text` is the instruction that it is about."""
    instructions = (text,) if text else ()
    finding = PolicyFinding(
        rule=rule.id,
        level=level,
        address=address,
        instructions=instructions,
        message=message,
        remedy=rule.remedy,
        amount=amount,
    )
    return Draft(finding, detail)


class Identities:
    """What stands for each function in a fingerprint.

    A function is known by its name or, in a stripped image, by the sequence of its mnemonics.
    """

    def __init__(self, subject: Subject) -> None:
        self._subject, self._shapes = subject, dict[int, str]()

    @cached_property
    def _spans(self) -> dict[int, list[Range]]:
        spans = defaultdict(list)
        for span, owner in self._subject.functions.pieces():
            spans[owner.address].append(span)
        return spans

    @cached_property
    def _instructions(self) -> frozenset[int]:
        """Where instructions start: a literal holds addresses, and must not count."""
        subject = self._subject
        if subject.program:
            return frozenset(node.address for function in subject.program.all_functions() for node in function.nodes)
        return subject.derivation.walked

    def of(self, address: int | None) -> str:
        """The identity of the function at this address; empty if there is none."""
        owner = None if address is None else self._subject.functions.at(address)
        if owner is None or owner.has_own_name:
            return owner.original_name if owner else ""
        if owner.address not in self._shapes:
            starts = (start for span in self._spans[owner.address] for start in range(span.start, span.end, 2))
            sites = (site_at(self._subject, start) for start in starts if start in self._instructions)
            steady = (site.summary for site in sites if site and site.summary.flow not in (Flow.BRANCH, Flow.JUMP))
            names = (summary.name for summary in steady if not summary.name.startswith(_VARY_WITH_LAYOUT))
            self._shapes[owner.address] = _digest(*names)
        return self._shapes[owner.address]


def _digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="backslashreplace")).hexdigest()[:16]


def finish(subject: Subject, drafts: Iterable[Draft], identities: Identities) -> list[PolicyFinding]:
    """Gives each draft its function and fingerprint.

    Findings that look alike are numbered, so one more is a new one.
    """
    seen, findings = Counter[str](), []
    for finding, detail in sorted(drafts, key=lambda entry: (-(entry.finding.amount or 0), entry.finding.address or 0)):
        whole = finding.address is None or finding.rule in _ABOUT_NO_FUNCTION
        kind = _digest(finding.rule, "" if whole else identities.of(finding.address), detail)
        seen[kind] += 1
        function = "" if whole else subject.functions.name_at(finding.address or 0)
        findings.append(replace(finding, function=function, fingerprint=_digest(kind, seen[kind])))
    order = list(Level)
    return sorted(findings, key=lambda f: (order.index(f.level), f.address or 0, f.rule, f.fingerprint))
