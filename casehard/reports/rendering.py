"""Picks a result's renderer."""

from __future__ import annotations

from casehard.reports.as_json import render_json
from casehard.reports.glance import at_a_glance
from casehard.reports.overview import overview_of
from casehard.reports.results import Demonstration, Hardening, Result

FORMATS = ("text", "json", "sarif", "junit", "html")
SUFFIXES = {".json": "json", ".sarif": "sarif", ".xml": "junit", ".html": "html", ".htm": "html"}


def render_document(result: Result, style: str) -> str:
    """A result in any format but text."""
    if style == "sarif":
        from casehard.reports.as_sarif import render_sarif

        return render_sarif(overview_of(result))
    if style == "junit":
        from casehard.reports.as_junit import render_junit

        return render_junit(overview_of(result))
    if style == "html":
        from casehard.reports.as_html import render_html

        shown = result.hardening if isinstance(result, Demonstration) else result
        return render_html(overview_of(result), list(at_a_glance(shown)) if isinstance(shown, Hardening) else ())
    return render_json(result)
