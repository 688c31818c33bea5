"""A violation leaves its cause and its place in RAM, where the firmware finds them after a reset."""

import pytest

import casehard
from corpus.boards import run

pytestmark = pytest.mark.toolchain

CAUSES = {"store": (1, "poke"), "call": (2, "bad_call"), "stack": (4, "too_deep")}


@pytest.mark.parametrize(
    ("board", "more"),
    [
        ("m3", {"on_violation": "reset"}),
        ("m3", {"on_violation": "reset", "isolation": "checks"}),
        ("m0", {"on_violation": "reset"}),
        ("rv32", {"on_violation": "report"}),
        ("rv64", {"on_violation": "report", "isolation": "checks"}),
    ],
)
def test_the_record_names_the_function_at_fault(hardened, board, more):
    _, output = hardened("post_mortem", board, symbols=True, **more)
    record = casehard.verify(output).memory.violation_record
    for scenario, (cause, function) in CAUSES.items():
        done = run(output, board, f"{scenario}@{record.start:x}")
        assert (done.status, done.output.count("STARTED")) == (7, 2 if more["on_violation"] == "reset" else 1)
        _, number, _, address = done.output.splitlines()[-1].split()
        assert (int(number), casehard.locate(output, int(address, 16)).name.partition(".")[0]) == (cause, function)
