"""Declared flash that is neither loaded nor spare may be written under `checks`, and nothing else that claims to be."""

from dataclasses import replace

import pytest

import casehard
from casehard import Range
from casehard.planning.thumb import planner
from corpus.boards import run
from corpus.build import build
from corpus.options import options_for
from tests.support import VIOLATION, assert_runs_the_same

pytestmark = pytest.mark.toolchain

SPARE = [Range(0x1_0000, 0x10_0000)]


def test_a_data_page_can_be_written_and_code_cannot(hardened):
    original, output = hardened("privileged", "m0", spare_flash=SPARE)
    assert_runs_the_same(original, output, "m0")
    assert run(output, "m0", "patch-code").status == VIOLATION
    assert run(hardened("privileged", "m0")[1], "m0").status == VIOLATION


@pytest.mark.parametrize("window", [Range(0x400, 0x800), Range(0x2200_0000, 0x2400_0000)], ids=["code", "bit-band"])
def test_the_verifier_takes_no_other_memory_for_one(window, monkeypatch, tmp_path):
    honest = planner.ThumbPlanner._windows
    monkeypatch.setattr(planner.ThumbPlanner, "_windows", lambda *arguments: [*honest(*arguments), window])
    options = options_for("m3", isolation="checks", spare_flash=SPARE, facts=None)
    with pytest.raises(casehard.RefusalError, match="is writable"):
        casehard.harden(build("privileged", "m3"), tmp_path / "out", replace(options, flash=[*options.flash, window]))
