"""Runs a pipeline for the command line: its progress, its report, and its errors as exit statuses."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import TypeVar

import click
from rich.console import Console

from casehard.cli import options as flags
from casehard.image import files
from casehard.model.errors import InputError, RefusalError
from casehard.pipelines.common import Progress, silent
from casehard.reports.as_json import render_json
from casehard.reports.as_text import render_text
from casehard.reports.escaping import printable
from casehard.reports.rendering import SUFFIXES, render_document
from casehard.reports.results import PlainResult, Result

T = TypeVar("T")
R = TypeVar("R", bound=Result)
P = TypeVar("P", bound=PlainResult)


class Exit(IntEnum):
    FINE = 0
    NOT_MET = 1
    BAD_INPUT = 2
    REFUSED = 3


def complain(*lines: str) -> None:
    click.echo("casehard: " + "\n".join(map(printable, lines)), err=True)


@contextmanager
def errors_as_exits() -> Iterator[None]:
    """Turns an InputError or a refusal into its message and exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except InputError as error:
        complain(str(error))
        sys.exit(Exit.BAD_INPUT)
    except RefusalError as error:
        complain(*str(error).rsplit("\n", 1))
        sys.exit(Exit.REFUSED)


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Gives a function that shows the current stage, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield silent
        return
    with Console(stderr=True).status("reading") as status:
        yield status.update


def style_of(style: str | None, report: Path | None) -> str:
    """The report's format: the one asked for, or else the one that its suffix names, or else text."""
    return style or (SUFFIXES.get(report.suffix.lower(), "text") if report else "text")


def _write(text: str, report: Path | None) -> None:
    if report:
        files.write_atomically(report, text.encode(errors="backslashreplace"))
    else:
        sys.stdout.write(text)


def _emit(result: Result, style: str, report: Path | None) -> None:
    if style == "text" and not report:
        render_text(result, Console())
        return
    buffer = io.StringIO()
    if style == "text":
        render_text(result, Console(file=buffer, width=120))
    _write(buffer.getvalue() or render_document(result, style), report)


def _run(pipeline: Callable[[Progress], T], report: Path | None) -> T:
    """Runs a pipeline, once it is clear that its report would replace none of the command's other files."""
    if report:
        files.check_destination(report, *flags.named_files(click.get_current_context().params))
    with shown_progress() as progress:
        return pipeline(progress)


def reported(pipeline: Callable[[Progress], R], style: str | None, report: Path | None) -> R:
    """Runs a pipeline and writes its report. An error ends the process with its exit status."""
    with errors_as_exits():
        result = _run(pipeline, report)
        _emit(result, style_of(style, report), report)
    return result


def reported_plainly(
    pipeline: Callable[[Progress], P], as_text: Callable[[P], str], style: str | None, report: Path | None
) -> P:
    """The same as `reported`, for a result that has only text and JSON."""
    with errors_as_exits():
        if (style := style_of(style, report)) not in ("text", "json"):
            raise InputError(f"{click.get_current_context().info_name} writes text or json, and not {style}")
        result = _run(pipeline, report)
        _write(render_json(result) if style == "json" else as_text(result), report)
    return result
