import random
import re

import pytest

import casehard
from casehard.image.files import load
from corpus.boards import run
from tests.support import VIOLATION, manifest_of, patched

pytestmark = pytest.mark.toolchain

WAYS_IN = ("call", "jump", "return", "longjmp", "resume")


def test_hardened_coremark_keeps_few_gadgets_reachable(hardened):
    original, output = hardened("coremark", "m3")
    before, after = casehard.gadgets(original).summary, casehard.gadgets(output).summary
    assert before.reachable == before.found > 500
    assert before.unconfined_store > 100
    assert 0 < after.reachable <= 0.02 * min(before.found, after.found)
    assert after.return_site > after.unconfined_store == 0


def test_each_gadget_says_why(hardened):
    _, output = hardened("idioms", "m3")
    gadgets, functions = casehard.gadgets(output).gadgets, manifest_of(output).functions
    assert {gadget.reason for gadget in gadgets} >= {"entry", "case", "return-site", "no-way-in"}
    assert all(any(gadget.address in span for span in functions) for gadget in gadgets if gadget.reachable)
    assert all(gadget.function for gadget in gadgets if gadget.reachable)


def test_one_open_return_makes_every_gadget_reachable(hardened, tmp_path):
    _, output = hardened("coremark", "m3")
    entry = manifest_of(output).functions[3].start
    result = casehard.gadgets(patched(output, tmp_path / "open.elf", {entry: bytes.fromhex("00bd")}))
    assert result.summary.reachable == result.summary.found
    assert f"{entry:#010x}" in result.assumptions[-1]


def _enter(image, way, pointer, gadget, seconds=20):
    """Returns the run's status, and whether the gadget's first instruction ran once the attack had begun."""
    trace = ("-d", "exec,nochain", "-dfilter", f"{gadget:#x}+2", "-D", "/dev/stdout")
    done = run(image, "m3", f"{way}@{pointer:x}", seconds, trace)
    before, _, after = done.output.partition("ENTERING\n")
    assert "STARTED" in before
    return done.status, bool(re.search(rf"Trace .*/0*{gadget:x}/", after))


@pytest.mark.parametrize("way", WAYS_IN)
def test_unreachable_gadgets_end_in_a_violation(hardened, way):
    original, output = hardened("victim", "m3")
    exit_gadget = next(g for g in casehard.gadgets(original.with_name("full.elf")).gadgets if g.function == "harmless")
    assert _enter(original, way, exit_gadget.address + 2, exit_gadget.address + 2, seconds=3)[1]

    gadgets, generator = casehard.gadgets(output).gadgets, random.Random(way)
    for reason in ("no-way-in", "return-site"):
        for gadget in generator.sample([gadget for gadget in gadgets if gadget.reason == reason], 6):
            done = run(output, "m3", f"{way}@{gadget.address:x}")
            assert (done.status, done.output.rpartition(": ")[0]) == (
                VIOLATION,
                "STARTED\nENTERING\ncasehard: violation",
            )


def test_a_gadget_at_an_entry_can_really_be_reached(hardened):
    original, output = hardened("victim", "m3", symbols=True)
    pointers = {name: address for address, name in load(original.with_name("full.elf")).function_names.items()}
    gadgets = casehard.gadgets(output, select=casehard.GadgetFilter(reasons=["entry"])).gadgets
    assert gadgets
    assert all(_enter(output, "call", pointers[gadget.function], gadget.address, seconds=3)[1] for gadget in gadgets)
