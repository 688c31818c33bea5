"""Debian packages that cannot be installed beside the machine's own, unpacked into the cache."""

from __future__ import annotations

import fcntl
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from corpus.recipes import CACHE


def _output(*command: str | Path, folder: Path | None = None) -> str:
    return subprocess.run(command, check=True, cwd=folder, stdout=subprocess.PIPE, text=True).stdout


class Archive:
    """The machine's mirror, with lists of its own, so that apt's settings stay as they are."""

    def __init__(self, folder: Path, suffix: str, architecture: str | None) -> None:
        targets = _output("apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI) $(CODENAME)")
        mirror = re.search(r"^Debian (\S+) ([a-z]+)$", targets, re.MULTILINE)
        if mirror is None:
            raise RuntimeError("apt knows no mirror of Debian; run apt-get update")
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "sources.list").write_text(f"deb {mirror[1]} {mirror[2]}{suffix} main\n")
        settings = {"Dir::Etc::SourceList": "sources.list", "Dir::Etc::SourceParts": "none", "Dir::Cache": "."}
        settings |= {"Dir::State::Lists": "lists", "Dir::State::Status": "status"}
        (folder / "status").touch()
        self._options = [f"-o{key}={folder / value}" for key, value in settings.items()]
        self._options += [f"-oAPT::Architecture{ending}={architecture}" for ending in ("", "s") if architecture]
        self._options.append("-oAPT::Sandbox::User=root")  # its own user cannot enter the folder
        self._folder = folder
        _output("apt-get", *self._options, "-q", "update")

    def dependencies(self, package: str) -> list[str]:
        return re.findall(r"Depends: (\S+)", _output("apt-cache", *self._options, "depends", package))

    def unpack(self, packages: Iterable[str], target: Path) -> None:
        _output("apt-get", *self._options, "-q", "download", *packages, folder=self._folder)
        for package in self._folder.glob("*.deb"):
            _output("dpkg", "-x", package, target)


def unpacked(
    name: str, choose: Callable[[Archive], Iterable[str]], suffix: str = "", architecture: str | None = None
) -> Path:
    """Returns a folder with the chosen packages unpacked. `suffix` follows the release's name, as -backports does."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / name).exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                archive = Archive(Path(scratch), suffix, architecture)
                archive.unpack(choose(archive), Path(scratch, name))
                Path(scratch, name).rename(CACHE / name)
    return CACHE / name
