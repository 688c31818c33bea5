from hypothesis import given
from hypothesis import strategies as st

from casehard.model.assessment import Region, Use
from casehard.reports.page.memory_map import banks_of


def outline(regions):
    return [
        (bank.memory and bank.memory.name, [(b.region and b.region.name, b.size, b.depth) for b in bank.blocks()])
        for bank in banks_of(regions)
    ]


def test_regions_nest_in_their_memory_with_gaps_between():
    regions = [
        Region("guard", Use.GUARD, 0x1100, 0x20),
        Region("stack", Use.STACK, 0x1100, 0x100),
        Region("shadow", Use.SHADOW, 0x1200, 0x100),
        Region("RAM", Use.RAM, 0x1000, 0x400),
        Region("CCM", Use.RAM, 0x1400, 0x400),
    ]
    assert outline(regions) == [
        ("RAM", [(None, 0x100, 0), ("stack", 0x100, 0), ("guard", 0x20, 1), ("shadow", 0x100, 0), (None, 0x100, 0)]),
        ("CCM", [(None, 0x400, 0)]),
    ]


def test_regions_far_apart_get_banks_of_their_own():
    regions = [Region("a", Use.CODE, 0, 4), Region("b", Use.CODE, 8, 4), Region("c", Use.CODE, 2**63, 1)]
    assert outline(regions) == [(None, [("a", 4, 0), (None, 4, 0), ("b", 4, 0)]), (None, [("c", 1, 0)])]


_SPANS = st.integers(0, 40) | st.integers(0, 2**63)


@given(st.lists(st.builds(Region, st.just("name"), st.sampled_from(Use), _SPANS, _SPANS), max_size=8))
def test_every_region_is_drawn_once_inside_its_bank(regions):
    drawn = []
    for bank in banks_of(regions):
        assert all(bank.start <= block.start <= block.start + block.size <= bank.end for block in bank.blocks())
        drawn += filter(None, [bank.memory, *(block.region for block in bank.blocks())])
    assert sorted(drawn, key=repr) == sorted(regions, key=repr)
