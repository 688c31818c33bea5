"""What a pass may ask of liveness, and that it asks instead of editing the masks."""

import ast
from itertools import pairwise
from pathlib import Path

import casehard.passes
from casehard.rewriter.liveness import compute_liveness, keep_live, live_on_entry, postpone, reserve_register
from casehard.rewriter.program import Function, Node, Patch, Program, Role
from casehard.rewriter.values import State

IP = 12
MASKS = {"reads", "live_in", "live_out", "reserved", "keeps"}


def function_of(address, *nodes):
    """Returns a function with one instruction for each set of fields in `nodes`, and then a return."""
    made = [Node(address, None, State(()), State(()), **fields) for fields in (*nodes, {"role": Role.RETURN})]
    for node, following in pairwise(made):
        node.next = following
    return Function(address, made, [], [])


def program_of(*functions):
    program = Program(None, None, 0, {}, {f.address: f for f in functions}, {}, set(), set(), calls_vectors=False)
    compute_liveness(program)
    return program


def ip_is_live(function):
    return [(bool(node.live_in >> IP & 1), bool(node.live_out >> IP & 1)) for node in function.nodes]


def test_no_pass_edits_the_masks():
    written = [
        f"{path.name}:{node.lineno}"
        for path in Path(casehard.passes.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in MASKS
    ]
    assert written == []


def test_a_register_is_kept_live_up_to_its_user_and_no_further():
    program_of(function := function_of(0, {}, {}))
    keep_live(IP, across=function.nodes[:1], up_to=function.nodes[1:2])
    assert ip_is_live(function) == [(True, True), (True, False), (False, False)]


def test_a_reserved_register_is_kept_by_every_callee_and_by_nothing_else():
    owner, middle = (function_of(at, {"role": Role.CALL, "callee": at + 1}) for at in (0, 1))
    program = program_of(owner, middle, leaf := function_of(2), other := function_of(3))
    reserve_register(IP, owner, program.callees_of)
    found = [(function.reserved >> IP, function.keeps >> IP) for function in (owner, middle, leaf, other)]
    assert found == [(1, 0), (1, 1), (1, 1), (0, 0)]
    assert (ip_is_live(leaf), ip_is_live(other)) == ([(True, True)], [(False, False)])


def test_a_postponed_result_is_free_until_it_is_made():
    program_of(function := function_of(0, {"writes": 1 << IP}, {}, {"reads": 1 << IP}))
    load, between, user, _ = function.nodes
    assert ip_is_live(function)[1] == (True, True)
    postpone(load, [between], before=user, patch=Patch("ldr ip, [sp]"))
    assert ip_is_live(function)[:3] == [(False, False), (False, False), (True, False)]
    assert user.prefix == (Patch("ldr ip, [sp]"),)


def test_asking_what_would_be_live_changes_nothing():
    program = program_of(function := function_of(0, {"reads": 1 << IP}))
    assert not live_on_entry(program, {function.nodes[0]: 1 << IP})[function] >> IP & 1
    assert (function.nodes[0].reads, ip_is_live(function)[0]) == (1 << IP, (True, False))
