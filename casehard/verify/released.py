"""Decides whether trusted code is accepted, by the digests in released.tsv: one row for all that a release has shipped.

The image supplies the text of each routine, and this table says whether to believe it. docs/runtime.md has the steps.
"""

from __future__ import annotations

import csv
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from casehard.model.findings import Rule
from casehard.model.manifest import FIRST_RELEASE, Manifest
from casehard.model.version import VERSION
from casehard.runtime.listing import first_release_templates
from casehard.runtime.template import Values, digest, evaluate
from casehard.verify import rules

TABLE = Path(__file__).with_suffix(".tsv")


class NotAcceptedError(Exception):
    """Trusted code earns nothing. The text says why, as a finding of `rule`."""

    def __init__(self, rule: Rule, message: str) -> None:
        super().__init__(message)
        self.rule = rule


class Row(NamedTuple):
    """One template or binary. With a `flaw` it is withdrawn: from all images, or from those that `only_if` picks."""

    key: str
    release: str  # the first that had it
    size: int
    sha256: str
    flaw: str = ""
    only_if: str = ""  # an expression over the facts that the listing may ask about

    def matches(self, content: bytes) -> bool:
        return len(content) == self.size and digest(content) == self.sha256

    def withdrawal(self, what: str) -> str:
        return f"{what}, as released with casehard {self.release}, is withdrawn: {self.flaw}"


@cache
def rows() -> list[Row]:
    _, *lines = csv.reader(TABLE.read_text(encoding="utf-8").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    return [Row(key, release, int(size), *rest) for key, release, size, *rest in lines]


def rows_of(key: str) -> list[Row]:
    return [row for row in rows() if row.key == key]


def rule_for_unknown(manifest: Manifest) -> Rule:
    """Returns the rule for trusted code that is not as this casehard knows it. A later release may have changed it."""
    made_by, ours = ([int(part) for part in re.findall("[0-9]+", text)] for text in (manifest.release, VERSION))
    return rules.UNKNOWN_ROUTINE if made_by > ours else rules.ALTERED_ROUTINE


def accepted_template(manifest: Manifest, key: str, what: str, facts: Values) -> str:
    """Returns the image's template of the listing `key`. Raises NotAcceptedError unless a row accepts it."""
    templates = first_release_templates() if manifest.release == FIRST_RELEASE else manifest.templates
    template = templates.get(key, "")
    for row in rows_of(key):
        if row.matches(template.encode(errors="surrogatepass")):
            if row.flaw and evaluate(row.only_if or "1", facts):
                raise NotAcceptedError(rules.WITHDRAWN_ROUTINE, row.withdrawal(what))
            return template
    message = f"casehard {VERSION} does not know this {what}, which the manifest says is from {manifest.release}"
    raise NotAcceptedError(rule_for_unknown(manifest), message)
