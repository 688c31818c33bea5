import json
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.pipelines.fleet.images import make_fleet
from tests.pipelines.fleet.processes import Processes
from tests.support import casehard_command


@dataclass(frozen=True)
class Fleet:
    folder: Path
    paths: list
    on_one_core: tuple  # the exit status, stdout and stderr

    @property
    def images(self):
        return json.loads(self.on_one_core[1])["images"]


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    paths = make_fleet(folder)
    with chdir(folder):
        result = casehard_command("check", *paths, "--policy", "policy.toml", "--format", "json")
    return Fleet(folder, paths, (result.exit_code, result.stdout_bytes, result.stderr))


@pytest.fixture
def processes(tmp_path):
    started = Processes(tmp_path)
    yield started
    started.end_all()
