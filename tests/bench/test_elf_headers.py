from collections import Counter

import pytest

from bench.elf_headers import DIFFERENT, outcomes

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize("name", ["bare-m3", "bare-rv32"])
def test_whatever_verifies_loads_the_same_through_every_reader(tmp_path, name):
    found = Counter(outcome for _, outcome in outcomes(name, range(80), tmp_path))
    assert (found[DIFFERENT], found["the same"] > 5, found["not verified"] > 5) == (0, True, True)


def test_the_generator_finds_a_verifier_that_reads_only_segments(tmp_path, monkeypatch):
    monkeypatch.setattr("casehard.image.elf_reader.disagreements", lambda _: ())
    assert any(outcome == DIFFERENT for _, outcome in outcomes("bare-m3", range(80), tmp_path))
