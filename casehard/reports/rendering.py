"""Picks a result's renderer."""

from __future__ import annotations

from casehard.reports.as_json import render_json
from casehard.reports.overview import overview_of
from casehard.reports.results import Result

FORMATS = ("text", "json", "sarif", "junit", "html")
SUFFIXES = {".json": "json", ".sarif": "sarif", ".xml": "junit", ".html": "html", ".htm": "html"}


def render_document(result: Result, style: str) -> str:
    """Any format but text."""
    if style == "sarif":
        from casehard.reports.as_sarif import render_sarif

        return render_sarif(overview_of(result))
    if style == "junit":
        from casehard.reports.as_junit import render_junit

        return render_junit(overview_of(result))
    if style == "html":
        from casehard.reports.as_html import render_html

        return render_html(overview_of(result))
    return render_json(result)
