"""The instructions that the wrappers add, under QEMU."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

import casehard
from corpus.boards import Run
from corpus.extensions.build import POLICIES, compile_extension, link, run

DRIVERS = ("net", "block")


def _link_both(host: str, programs: Sequence[str], folder: Path) -> tuple[Path, Path]:
    plain, confined = [compile_extension(name) for name in programs], [folder / f"{name}.o" for name in programs]
    for name, source, output in zip(programs, plain, confined, strict=True):
        casehard.harden(source, output, policy=POLICIES / f"{name}.toml")
    return link(plain, folder / "plain.elf", host), link(confined, folder / "confined.elf", host)


def _finished(elf: Path, argument: str = "none") -> Run:
    done = run(elf, argument)
    if done.status != 0:
        raise RuntimeError(f"{elf.name} has ended with status {done.status}: {done.output[-200:]}")
    return done


def _turns(elf: Path) -> dict[str, int]:
    rows = (line.split(": ") for line in _finished(elf).output.splitlines())
    return {name: int(count) for name, count in rows}


def driver_instructions() -> dict[str, tuple[int, int]]:
    """Counts each driver's whole workload, plain and confined, with the host's services and the device's model."""
    with tempfile.TemporaryDirectory() as folder:
        plain, confined = _link_both("drivers", DRIVERS, Path(folder))
        return {
            name: (_finished(plain, name).instructions or 0, _finished(confined, name).instructions or 0)
            for name in DRIVERS
        }


def crossing_costs() -> dict[str, int]:
    """Returns the extra instructions of one crossing of each kind, there and back."""
    with tempfile.TemporaryDirectory() as folder:
        plain, confined = map(_turns, _link_both("crossings", ["empty"], Path(folder)))
    return {name: confined[name] - plain[name] for name in plain}
