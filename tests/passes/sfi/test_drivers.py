"""The network and the block driver, side by side in one host."""

import pytest

from bench.sfi.crossing import crossing_costs
from corpus.extensions.build import run

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize(
    ("compiler", "flags", "linker"),
    [("gcc", "-O2", "ld"), ("gcc", "-O0", "lld"), ("clang", "-O2", "lld"), ("clang", "-O0", "ld")],
)
def test_drivers_give_the_same_results_confined(hosted, compiler, flags, linker):
    options = {"compiler": compiler, "flags": flags, "linker": linker}
    plain = run(hosted("drivers", "net", "block", confined=False, **options))
    confined = run(hosted("drivers", "net", "block", runtime=compiler, **options))
    assert plain.output.endswith(
        "sent 5, received 5, 3500 bytes, deferred 4\nread back: the same\npackets alive 0, still lent 0\n"
    )
    assert (confined.status, confined.output) == (0, plain.output)


def test_crossings_stay_cheap():
    budgets = {
        "empty entry": 180,
        "entry with a 64-byte grant": 630,
        "empty import": 40,
        "import with a checked pointer, like memset's": 85,
        "import with any other checked pointer": 200,
        "malloc and free": 160,
    }
    costs = crossing_costs()
    assert costs.keys() == budgets.keys()
    assert {name: cost for name, cost in costs.items() if not 0 < cost <= budgets[name]} == {}
