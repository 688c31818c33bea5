from functools import cache

import pytest

from casehard.image.elf_writer import write_elf
from casehard.passes.driver import rewrite
from casehard.pipelines.common import collecting_rarely, open_subject
from casehard.rewriter.lifters import lift
from corpus.build import build
from corpus.measure import options_for


@pytest.fixture(scope="session")
def rewritten(tmp_path_factory):
    """An original with DWARF, and its output. Verifying and counting gadgets would double the time."""

    @cache
    @collecting_rarely()
    def get(board):
        original = build("idioms", board, flags="-O2 -g").with_name("full.elf")
        source, output = open_subject(original, options_for(board)), tmp_path_factory.mktemp("debugged") / "out.elf"
        output.write_bytes(write_elf(rewrite(lift(source.image, source.arch), source.options, source.arch).image))
        return original, output

    return get
