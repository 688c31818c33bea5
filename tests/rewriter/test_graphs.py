from types import SimpleNamespace

import networkx
from hypothesis import given
from hypothesis import strategies as st

from casehard.rewriter.program import Function, Program


@given(st.lists(st.lists(st.integers(0, 11), max_size=3), min_size=12, max_size=12))
def test_the_groups_are_those_of_networkx_and_callees_come_first(calls):
    functions = {
        at: Function(at, [SimpleNamespace(callee=to) for to in callees], [], []) for at, callees in enumerate(calls)
    }
    program = Program(None, None, 0, {}, functions, {}, set(), set(), calls_vectors=False)
    groups = [{function.address for function in group} for group in program.callees_first()]
    expected = networkx.strongly_connected_components(networkx.DiGraph(dict(enumerate(calls))))
    assert sorted(map(sorted, groups)) == sorted(map(sorted, expected))
    rank = {address: number for number, group in enumerate(groups) for address in group}
    assert all(rank[callee] <= rank[caller] for caller, callees in enumerate(calls) for callee in callees)
