"""Finds plug-ins by their entry points, and runs them. One that is not named is not even imported."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points

from casehard.model.errors import InputError, RefusalError
from casehard.model.spelling import hint
from casehard.passes.plugins.firmware import Firmware
from casehard.passes.plugins.patches import Inserter
from casehard.rewriter.program import Program

GROUP = "casehard.passes"


def _find(name: str) -> EntryPoint:
    installed = entry_points(group=GROUP)
    found = {point.value: point for point in installed if point.name == name}
    if len(found) > 1:
        raise InputError(f"several packages have a plug-in {name!r}: {', '.join(sorted(found))}; uninstall all but one")
    if not found:
        advice = hint(name, sorted(installed.names)) if installed else f"; no package has an entry point in {GROUP}"
        raise InputError(f"unknown plug-in {name!r:.60}{advice}")
    return found.popitem()[1]


def run_plugins(program: Program, arch: str, names: Sequence[str]) -> None:
    for point in [_find(name) for name in dict.fromkeys(names)]:
        inserter = Inserter(program, arch, point.name)
        try:
            point.load()(Firmware(inserter))
        except (InputError, RefusalError):
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"the plug-in {point.name} failed: {type(error).__name__}: {error}") from error
        program.notes.append(f"places where the plug-in {point.name} added code: {inserter.places}")
