import shutil

import pytest
from hypothesis import settings

import casehard
from corpus.build import build
from corpus.options import options_for

pytest_plugins = [
    f"tests.fixtures.{name}" for name in ("debugging", "domains", "enclaves", "masking", "rtos", "sfi", "toolchain")
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")
# These take all the time that the boot test allows. `make boot` covers them.
ENDLESS_AT_BOOT = ("codec", "script", "storm")


@pytest.fixture(scope="session")
def hardened(tmp_path_factory):
    """Builds and hardens a corpus program, once for each worker. Gives the original and the output."""
    done = {}

    def get(program, board="m3", compiler="gcc", flags="-O2", symbols=False, **options):
        key = repr((program, board, compiler, flags, symbols, options))
        if key not in done:
            original = build(program, board, compiler, flags)
            output = tmp_path_factory.mktemp("hardened") / "hardened.elf"
            source = original.with_name("full.elf") if symbols else original
            options = {"boot_test": program not in ENDLESS_AT_BOOT, **options}
            casehard.harden(source, output, options_for(board, **options))
            done[key] = original, output
        return done[key]

    return get


@pytest.fixture
def sample(tmp_path):
    """A copy of the demo's small image."""
    return shutil.copy(casehard.__path__[0] + "/cli/demo/sample.elf", tmp_path / "sample.elf")
