"""Runs a pipeline for the command line: its progress, and its report, which is committed with its other outputs."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console

from casehard.cli import options as flags
from casehard.image import destinations
from casehard.model.errors import InputError
from casehard.pipelines.common import Progress, silent
from casehard.reports.as_json import render_json
from casehard.reports.as_text import render_text
from casehard.reports.recognition import HEAD_SIZE, is_our_report
from casehard.reports.rendering import SUFFIXES, render_document
from casehard.reports.results import PlainResult, Result

T = TypeVar("T")
R = TypeVar("R", bound=Result)
P = TypeVar("P", bound=PlainResult)
_STDOUT = 1


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Gives a function that shows the current stage, if stderr is a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield silent
        return
    with Console(stderr=True).status("reading") as status:
        yield status.update


def style_of(style: str | None, report: Path | None) -> str:
    """The report's format: the one asked for, or else the one that its suffix names, or else text."""
    return style or (SUFFIXES.get(report.suffix.lower(), "text") if report else "text")


def show(text: str | bytes, descriptor: int = _STDOUT) -> None:
    """Prints at once, so that a failure is known before any file is replaced."""
    stream, name = (sys.stdout, "standard output") if descriptor == _STDOUT else (sys.stderr, "standard error")
    if stream is None:
        raise InputError(f"cannot write to {name}: it is closed")
    if isinstance(text, str):
        text = text.replace("\n", os.linesep).encode(stream.encoding, "backslashreplace")
    try:
        rest = memoryview(text)
        while rest:  # an unbuffered stream may take only a part, and say nothing
            rest = rest[stream.buffer.write(rest) :]
        stream.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write to {name}: {error.strerror}") from error


def _as_text(result: Result, for_stdout: bool) -> str:
    """The text report: for stdout, in the terminal's width and colours."""
    looks: dict[str, Any] = {"width": 120}
    if for_stdout:
        terminal = Console()
        colours = None if terminal.legacy_windows else terminal.color_system
        looks = {"width": terminal.width, "force_terminal": terminal.is_terminal, "color_system": colours}
    buffer = io.StringIO()
    render_text(result, Console(file=buffer, **looks))
    return buffer.getvalue()


@contextmanager
def _replacing_report(report: Path) -> Iterator[None]:
    """Checks that a report would replace nothing but an earlier one. An error inside removes that, as it is stale."""
    given = click.get_current_context().params
    destinations.check(report, *flags.given_files(given))
    earlier = destinations.head(report, HEAD_SIZE)
    is_ours = is_our_report(earlier)
    try:
        destinations.check(report, *flags.files_of_policy(given))
        if earlier and not is_ours:
            raise InputError(f"cannot write {report}: it exists, and is no report of casehard; name another file")
        yield
    except Exception:
        if is_ours:
            with suppress(OSError):
                report.resolve().unlink()
        raise


def _run(pipeline: Callable[[Progress], T], render: Callable[[T, bool], str], report: Path | None) -> T:
    """Runs a pipeline. The files that it writes appear only if its report can be written too."""
    stream = _STDOUT if report is None else destinations.standard_stream(report)
    if report is None or stream:
        with destinations.together() as batch:
            with shown_progress() as progress:
                result = pipeline(progress)
            text = render(result, stream == _STDOUT)
            batch.announce = lambda: show(text, stream or _STDOUT)
        return result
    with _replacing_report(report), destinations.together(), shown_progress() as progress:
        result = pipeline(progress)
        destinations.write(report, render(result, False).encode(errors="backslashreplace"))
    return result


def reported(pipeline: Callable[[Progress], R], style: str | None, report: Path | None) -> R:
    """Runs a pipeline and writes its report."""
    chosen = style_of(style, report)

    def render(result: R, for_stdout: bool) -> str:
        return _as_text(result, for_stdout) if chosen == "text" else render_document(result, chosen)

    return _run(pipeline, render, report)


def reported_plainly(
    pipeline: Callable[[Progress], P], as_text: Callable[[P], str], style: str | None, report: Path | None
) -> P:
    """The same as `reported`, for a result that has only text and JSON."""
    if (style := style_of(style, report)) not in ("text", "json"):
        raise InputError(f"{click.get_current_context().info_name} writes text or json, and not {style}")
    return _run(pipeline, lambda result, _: render_json(result) if style == "json" else as_text(result), report)
