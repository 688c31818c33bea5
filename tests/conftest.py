import fcntl
import hashlib
import shutil

import pytest
from hypothesis import settings

import casehard
from casehard.pipelines.attempt import attempt
from casehard.pipelines.common import collecting_rarely, open_subject, silent
from casehard.pipelines.obstacles import require_hardenable
from corpus.build import build
from corpus.cache import made_once
from corpus.options import options_for

pytest_plugins = [
    f"tests.fixtures.{name}" for name in ("debugging", "domains", "enclaves", "masking", "rtos", "sfi", "toolchain")
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")
# These take all the time that the boot test allows. `make boot` covers them.
ENDLESS_AT_BOOT = ("codec", "script", "storm")


def pytest_configure(config):
    config.addinivalue_line("markers", "toolchain: needs what `make toolchains` installs, so `make quick` omits it")
    config.addinivalue_line("markers", "matrix: repeats a test on one more board or build; `make matrix` runs it")


@pytest.fixture(scope="session")
def made_once_per_run(tmp_path_factory, worker_id):
    """Gives a function that has `make` fill a folder for a key, and returns this worker's own copy of it.

    The workers share what is made, but no later run sees it: it depends on the code under test.
    """
    own = tmp_path_factory.getbasetemp()
    shared = (own if worker_id == "master" else own.parent) / "shared"
    shared.mkdir(exist_ok=True)

    def get(key, make):
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        if not (own / name).exists():
            with (shared / f"{name}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                shutil.copytree(made_once(shared / name, make), own / name)
        return own / name

    return get


@pytest.fixture(scope="session")
def hardened(made_once_per_run):
    """Gives a function that builds and hardens a corpus program, and returns the original and the output.

    The output is verified and booted as in `casehard.harden`, but its gadgets are not counted.
    """

    def get(program, board="m3", compiler="gcc", flags="-O2", symbols=False, **settings):
        original = build(program, board, compiler, flags)
        source = original.with_name("full.elf") if symbols else original
        options = options_for(board, **{"boot_test": program not in ENDLESS_AT_BOOT, **settings})

        @collecting_rarely()
        def make(folder):
            subject = open_subject(source, options)
            require_hardenable(subject)
            (folder / "hardened.elf").write_bytes(attempt(subject, subject.options, silent).elf)

        return original, made_once_per_run((source, options), make) / "hardened.elf"

    return get


@pytest.fixture
def sample(tmp_path):
    """Gives a copy of the demo's small image."""
    return shutil.copy(casehard.__path__[0] + "/cli/demo/sample.elf", tmp_path / "sample.elf")
