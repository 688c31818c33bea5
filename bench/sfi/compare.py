"""Runs a whole program plain and confined."""

from __future__ import annotations

import tempfile
from pathlib import Path

import casehard
from corpus.boards import Run
from corpus.extensions.build import POLICIES, compile_extension, link, run


def run_plain(program: str, compiler: str, flags: str, seconds: float = 30) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        return run(link([compile_extension(program, compiler, flags)], Path(folder, "plain.elf")), seconds=seconds)


def run_confined(program: str, compiler: str, flags: str, linker: str = "ld") -> Run:
    with tempfile.TemporaryDirectory() as folder:
        confined = Path(folder, "confined.o")
        casehard.harden(compile_extension(program, compiler, flags), confined, policy=POLICIES / "program.toml")
        return run(link([confined], Path(folder, "confined.elf"), linker=linker), seconds=120)
