"""Results as one HTML page that needs no network. The verdict is plain HTML; scripts draw the rest from JSON."""

from __future__ import annotations

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files

from casehard.model.assessment import Standing
from casehard.reports.escaping import printable
from casehard.reports.overview import Overview
from casehard.reports.page.data import outcome_of, page_data

_STYLES = ("theme.css", "pictures.css", "lists.css")
_SCRIPTS = ("elements.js", "pictures.js", "paged_list.js", "lists.js", "main.js")
_MOST_FAILURES_NAMED = 20


def _read(*names: str) -> str:
    return "\n".join((files("casehard.reports.page") / name).read_text("ascii") for name in names)


def _policy_source(text: str) -> str:
    """How a Content-Security-Policy names the one inline element that it allows."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _totals(overview: Overview) -> list[tuple[int, str]]:
    """The figures beside the verdict."""
    images = overview.images
    findings = [finding for image in images for finding in image.findings]
    outcomes = Counter(outcome_of(image, overview) for image in images)
    totals = [(outcomes[outcome], f"{outcome} image") for outcome in ("failing", "unreadable", "passing")]
    totals = totals if len(images) > 1 else []
    failing = sum(finding.fails for finding in findings)
    waived = sum(finding.standing is Standing.WAIVED for finding in findings)
    totals += [(failing, "failing finding"), (len(findings) - failing - waived, "other finding")]
    totals = [(count, noun) for count, noun in [*totals, (waived, "waived finding")] if count]
    if len(images) == 1 and images[0].summary:
        totals.append((images[0].summary.reachable, "reachable gadget"))
    return totals


def render_html(overview: Overview, glance: Sequence[tuple[str, str]] = ()) -> str:
    """The whole page. `glance` holds titles and lines to go below the headline."""
    from jinja2 import Environment, StrictUndefined

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    style, script = _read(*_STYLES), _read(*_SCRIPTS)
    # Without "<", nothing in the data can end its script element or open a comment.
    data = json.dumps(page_data(overview), separators=(",", ":")).replace("<", r"\u003c")
    failures = [image for image in overview.images if outcome_of(image, overview) in ("failing", "unreadable")]
    page = environment.from_string(_read("report.html")).render(
        overview=overview,
        glance=glance,
        totals=_totals(overview),
        failures=failures,
        most_failures=_MOST_FAILURES_NAMED,
        data=data,
        style=style,
        style_source=_policy_source(style),
        script=script,
        script_source=_policy_source(script),
    )
    # All ASCII, so that the page reads the same in whatever encoding it is written.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"
