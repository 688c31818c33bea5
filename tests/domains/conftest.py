from typing import NamedTuple

import pytest

import casehard
from corpus.domains.build import build
from corpus.domains.policy import policy_text, without_names


class Confined(NamedTuple):
    original: object
    output: object
    policy: object


@pytest.fixture(scope="session")
def confined(tmp_path_factory):
    """Builds a program and gives it its domains, once for each worker."""
    done = {}

    def get(program, mode="mpu", board="m3", compiler="gcc", flags="-O2", stripped=False, edits=(), **options):
        key = repr((program, mode, board, compiler, flags, stripped, edits, options))
        if key not in done:
            original, text = build(program, board, compiler, flags), policy_text(program, mode)
            for old, new in (*edits, *[("[domains]\n", "[domains]\nregions = 16\n")] * (board == "m33")):
                assert old in text
                text = text.replace(old, new)
            if stripped:
                original, text = original.with_name("stripped.elf"), without_names(text, original)
            folder = tmp_path_factory.mktemp("confined")
            (folder / "policy.toml").write_text(text)
            result = Confined(original, folder / "output.elf", folder / "policy.toml")
            # Each exact check is an exception, which makes the boot test slow. One program has it in every mode.
            options = {"boot_test": program == "plant", **options}
            casehard.harden(original, result.output, casehard.Options(**options), policy=result.policy)
            done[key] = result
        return done[key]

    return get
