"""How the process ends. Status 1 means only that a requirement is not met, so nothing else may lead to it."""

from __future__ import annotations

import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any, NoReturn

import click

from casehard.model.errors import InputError, RefusalError
from casehard.reports.escaping import printable


class Exit(IntEnum):
    FINE = 0
    NOT_MET = 1
    BAD_INPUT = 2
    REFUSED = 3
    INTERNAL_ERROR = 4
    CLOSED_PIPE = 141  # what a shell reports for SIGPIPE


class _Interrupted(BaseException):
    """Carries Ctrl-C past Click, which would exit with status 1."""


def _abandon_broken_streams() -> None:
    """Drops what cannot be printed. Python would try again at its exit, and then change the status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def complain(*lines: str) -> None:
    """Prints to standard error, if that is possible."""
    with suppress(OSError):
        click.echo("casehard: " + "\n".join(map(printable, lines)), err=True)


def _end(status: Exit, *lines: str) -> NoReturn:
    if lines:
        complain(*lines)
    sys.exit(status)


@contextmanager
def _errors_as_exits() -> Iterator[None]:
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except KeyboardInterrupt:
        raise _Interrupted from None
    except BrokenPipeError:
        _end(Exit.CLOSED_PIPE)
    except InputError as error:
        _end(Exit.BAD_INPUT, str(error))
    except RefusalError as error:
        _end(Exit.REFUSED, *str(error).rsplit("\n", 1))
    except OSError as error:
        _end(Exit.BAD_INPUT, f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception:
        _end(Exit.INTERNAL_ERROR, "internal error; please report it", *traceback.format_exc().splitlines())


class Commands(click.Group):
    """A group of commands whose every failure ends in a message and its own exit status."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _errors_as_exits():  # --help and --version print here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_as_exits():
            return super().invoke(ctx)

    def main(self, *arguments: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().main(*arguments, **options)
        except OSError:  # Click could not print a usage error
            _end(Exit.BAD_INPUT)
        except _Interrupted:
            # Python cleans up, and then dies of SIGINT. Only that makes a shell stop its script as well.
            sys.excepthook = lambda *_: None
            raise KeyboardInterrupt from None
        finally:
            _abandon_broken_streams()
