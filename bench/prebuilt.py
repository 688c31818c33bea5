"""The prebuilt images of field.tsv. They are downloaded by package name into the cache, and never committed."""

from __future__ import annotations

import csv
import hashlib
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import casehard
from casehard.model.ranges import Range, parse_range
from corpus.cache import made_once
from corpus.recipes import CACHE

_TABLE = Path(__file__).with_name("field.tsv")
_FOLDER = CACHE.parent / "field"
# Wheels only, so that no package's code runs. Some have none for a Python later than 3.10.
_PIP = [
    "pip",
    "download",
    "-q",
    "--no-deps",
    "--only-binary=:all:",
    "--python-version=3.10",
    "--ignore-requires-python",
]


@dataclass(frozen=True)
class Prebuilt:
    """A row of the table. `core`, `flash`, `ram` and `regions` are from the data sheet, to check casehard against."""

    name: str
    source: str  # registry, package and version
    path: str  # in the package; `!` steps into a zip file
    sha256: str  # its first digits
    part: str
    core: str
    flash: str
    ram: str
    regions: str  # of the MPU
    base: str  # of a file without addresses

    @property
    def options(self) -> casehard.Options:
        return casehard.Options(part=self.part, base=int(self.base, 0) if self.base else None)

    @property
    def flash_ranges(self) -> list[Range]:
        return [parse_range(text) for text in self.flash.split(",")]


def read_table() -> list[Prebuilt]:
    with _TABLE.open(newline="") as rows:
        return [Prebuilt(**row) for row in csv.DictReader(rows, delimiter="\t")]


def _unpack(source: str, folder: Path) -> None:
    registry, package, version = source.split()
    commands = {
        "Debian": ["apt-get", "download", "-q", "-oAPT::Sandbox::User=root", package],
        "npm": ["npm", "pack", "--silent", "--ignore-scripts", f"{package}@{version}"],
        "PyPI": [sys.executable, "-m", *_PIP, f"{package}=={version}"],
    }
    subprocess.run(commands[registry], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    (archive,) = folder.iterdir()
    if registry == "PyPI":
        shutil.unpack_archive(archive, folder, "zip")
    else:
        unpack = ["dpkg", "-x", archive.name, "."] if registry == "Debian" else ["tar", "-xf", archive.name]
        subprocess.run(unpack, cwd=folder, check=True)
    archive.unlink()


def download(image: Prebuilt) -> Path:
    path = _FOLDER / image.name
    if not path.exists():
        package = _FOLDER / "packages" / image.source.replace(" ", "-").replace("/", "-")
        outer, _, inner = image.path.partition("!")
        file = made_once(package, lambda folder: _unpack(image.source, folder)) / outer
        path.write_bytes(zipfile.Path(file, inner).read_bytes() if inner else file.read_bytes())
    if not hashlib.sha256(path.read_bytes()).hexdigest().startswith(image.sha256):
        raise RuntimeError(f"{path} is not the file that {_TABLE.name} lists, from {image.source}")
    return path
