"""The command line: options in, exit status out."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console

from casehard import __version__, api
from casehard.demo import demonstrate
from casehard.gadgets.census import DEFAULT_DEPTH
from casehard.image import files
from casehard.model.errors import InputError, RefusalError
from casehard.model.options import ARCHITECTURES, ISOLATIONS, PASSES, Options
from casehard.model.ranges import parse_range, parse_size
from casehard.reports.as_json import render_json
from casehard.reports.as_text import printable, render_text
from casehard.reports.results import Result

Command = Callable[..., None]
R = TypeVar("R", bound=Result)


class Exit(IntEnum):
    FINE = 0
    NOT_MET = 1
    BAD_INPUT = 2
    REFUSED = 3


def _with(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _ranges(name: str, help_text: str) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, metavar="ORIGIN:LENGTH", help=f"{help_text} Repeatable.")


_image = click.argument("image", type=click.Path(path_type=Path, readable=False))
_arch = click.option("--arch", type=click.Choice(ARCHITECTURES), help="The architecture, where the image does not say.")
_reporting = _with(
    click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", help="The report's format."),
    click.option(
        "--report", type=click.Path(path_type=Path), metavar="FILE", help="Write the report here, not to stdout."
    ),
)
_hardening = _with(
    click.option(
        "--pass", "passes", multiple=True, type=click.Choice([*PASSES, "none"]), help="Repeatable. Default: all three."
    ),
    _ranges("--flash", "The part's flash."),
    _ranges("--ram", "The part's RAM."),
    _ranges("--spare-flash", "Flash that is free for the added code."),
    _ranges("--spare-ram", "RAM that is free for the shadow stack."),
    click.option("--stack", metavar="SIZE", help="The most stack that the firmware needs."),
    click.option("--isolation", type=click.Choice(ISOLATIONS), default=ISOLATIONS[0], help="How stores are confined."),
    click.option("--on-violation", default="halt", metavar="halt|reset|semihost|SYMBOL|ADDRESS", help="Default: halt."),
    click.option("--no-reclaim", is_flag=True, help="Leave all old code in place."),
    _arch,
)


def _options(passes: tuple[str, ...], stack: str | None, no_reclaim: bool, **given: Any) -> Options:
    if "none" in passes and set(passes) != {"none"}:
        raise InputError("--pass none cannot be combined with another pass")
    for name in ("flash", "ram", "spare_flash", "spare_ram"):
        given[name] = tuple(map(parse_range, given[name]))
    chosen = tuple(name for name in passes or PASSES if name != "none")
    return Options(passes=chosen, stack=None if stack is None else parse_size(stack), reclaim=not no_reclaim, **given)


def _emit(result: Result, style: str, report: Path | None) -> None:
    buffer = io.StringIO()
    if style == "json":
        buffer.write(render_json(result))
    else:
        render_text(result, Console(file=buffer, width=120) if report else Console())
    if report:
        files.write_atomically(report, buffer.getvalue().encode())
    else:
        sys.stdout.write(buffer.getvalue())


def _run(pipeline: Callable[[api.Progress], R], style: str, report: Path | None, *used: Path) -> R:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if report:
            files.check_destination(report, *used)
        with Console(stderr=True).status("reading") as status:
            result = pipeline(status.update)
        _emit(result, style, report)
    except (InputError, RefusalError) as error:
        lines = str(error).rsplit("\n", 1) if isinstance(error, RefusalError) else [str(error)]
        click.echo("casehard: " + "\n".join(map(printable, lines)), err=True)
        sys.exit(Exit.REFUSED if isinstance(error, RefusalError) else Exit.BAD_INPUT)
    return result


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="casehard")
def main() -> None:
    """Harden Cortex-M firmware without its source, and verify the result.

    Exit status: 0 fine; 1 a property is not met; 2 bad usage or unreadable input; 3 cannot be hardened safely.
    """


@main.command()
@_reporting
def demo(style: str, report: Path | None) -> None:
    """Harden the bundled sample; show before and after."""
    result = _run(demonstrate, style, report)
    sys.exit(Exit.NOT_MET if result.shown is False else Exit.FINE)


@main.command()
@_with(_image, _hardening, _reporting)
def inspect(image: Path, style: str, report: Path | None, **options: Any) -> None:
    """Say what IMAGE is, what lifted, and what stands in the way."""
    _run(lambda progress: api.inspect(image, _options(**options), progress=progress), style, report, image)


@main.command()
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), metavar="OUT", help="The ELF file to write."
)
@_with(_image, _hardening, _reporting)
def harden(image: Path, output: Path, style: str, report: Path | None, **options: Any) -> None:
    """Lift, rewrite and verify IMAGE. OUT appears only if it verifies."""
    _run(
        lambda progress: api.harden(image, output, _options(**options), progress=progress), style, report, image, output
    )


@main.command()
@_with(_image, _reporting)
def verify(image: Path, style: str, report: Path | None) -> None:
    """Derive the properties of IMAGE from its bytes."""
    result = _run(lambda progress: api.verify(image, progress=progress), style, report, image)
    sys.exit(Exit.FINE if result.passed else Exit.NOT_MET)


@main.command()
@click.option("--depth", type=int, default=DEFAULT_DEPTH, show_default=True, help="The most instructions in a gadget.")
@_with(_image, _arch, _reporting)
def gadgets(image: Path, depth: int, arch: str | None, style: str, report: Path | None) -> None:
    """List and count the gadgets in IMAGE."""
    _run(lambda progress: api.gadgets(image, depth=depth, arch=arch, progress=progress), style, report, image)
