"""Undo one patch in a Cortex-M kernel's own code: `verify` must fail, and name the rule."""

import pytest

from casehard.isa.thumb.encode import encode, render
from casehard.isa.thumb.registers import CONTROL, NAMES, PC, PSP
from tests.support.rtos import WITH_JUMPS
from tests.verify.thumb.support import SHORT_NOP, Subject, calls_to, nearest, rules_of

pytestmark = pytest.mark.toolchain


@pytest.fixture(scope="module")
def subjects(kernel, tmp_path_factory):
    done, folder = {}, tmp_path_factory.mktemp("mutants")

    def get(board, rules="open", program=WITH_JUMPS):
        path = kernel(program, board, rules)[1]
        return done.get(path) or done.setdefault(path, Subject(path, folder))

    return get


def instead(subject, address, text=None):
    code = encode(text).code if text else b""
    return {address: code + SHORT_NOP * ((subject.code[address].size - len(code)) // 2)}


def comparisons_with_the_limit(subject, count=1):
    """Finds comparisons with the stack limit that a frame needs before its calls."""
    limit, found = subject.manifest.memory.tasks.table.start + 8, []
    addresses = sorted(subject.code)
    for literal, load, compare, branch in zip(addresses, addresses[1:], addresses[2:], addresses[3:], strict=False):
        first = subject.code[literal]
        is_literal = first.name == "ldr" and first.access.base == PC
        if (
            is_literal
            and subject.image.number((literal + 4 & ~3) + first.access.offset) == limit
            and subject.code[compare].name == "cmp"
        ):
            found.append((literal, load, compare, branch))
    return [one for one in found if _is_the_only_one(subject, one[0], found)][:count]


def _is_the_only_one(subject, address, found):
    function = next(span for span in subject.manifest.functions if address in span)
    return sum(other[0] in function for other in found) == 1


@pytest.mark.parametrize("board", ["m3", "m0"])
@pytest.mark.parametrize("rules", ["open", "listed"])
def test_a_frame_that_is_not_compared_with_the_limit(subjects, board, rules):
    subject = subjects(board, rules)
    [(literal, load, compare, branch)] = comparisons_with_the_limit(subject)
    inverted = render(subject.code[branch], c=subject.code[branch].operands["c"] ^ 1)
    for write in (*(instead(subject, at) for at in (literal, load)), {branch: encode(inverted).code}):
        assert subject.findings(write)
    assert "task-stack" in rules_of(subject.findings(instead(subject, compare)))


@pytest.mark.parametrize("board", ["m3", "m0"])
def test_a_mark_that_is_not_lowered_to_sp(subjects, board):
    subject = subjects(board)
    [(*_, branch)] = comparisons_with_the_limit(subject)
    store = nearest(subject, branch, lambda one: one.access is not None and one.access.store)
    if board == "m0":
        other = instead(subject, store - 2, render(subject.code[store - 2], m=11))
    else:
        other = instead(subject, store, f"str.w r11, [{NAMES[subject.code[store].n]}]")
    assert ("task-stack", store) in subject.findings(other)
    assert "task-stack" in rules_of(subject.findings(instead(subject, store)))


@pytest.mark.parametrize("board", ["m3", "m0"])
@pytest.mark.parametrize("program", [WITH_JUMPS, "microkernel"])
def test_an_exception_return_that_skips_the_switch(subjects, board, program):
    subject = subjects(board, program=program)
    for address in calls_to(subject, "switch"):
        assert address in {at for _, at in subject.findings(instead(subject, address, "bx r0"))}


@pytest.mark.parametrize("board", ["m3", "m0"])
def test_a_handler_that_skips_the_dispatcher(subjects, board):
    subject = subjects(board)
    pendsv = subject.manifest.vectors.start + 4 * 14
    to_a_function = {pendsv: (subject.manifest.pins[0] + 1).to_bytes(4, "little")}
    assert ("undispatched-handler", pendsv) in subject.findings(to_a_function)
    for address in calls_to(subject, "leave"):
        assert address in {at for _, at in subject.findings(instead(subject, address, "bx lr"))}


def test_a_first_task_that_resets_the_main_stack_by_itself(subjects):
    subject = subjects("m3")
    for address in calls_to(subject, "restart"):
        assert ("untrusted-sp", address) in subject.findings(instead(subject, address, "msr msp, r0"))


@pytest.mark.parametrize(("board", "register"), [("m3", PSP), ("m0", PSP), ("m0", CONTROL), ("m4f", CONTROL)])
def test_each_instruction_that_guards_a_special_register(subjects, board, register):
    subject, length = subjects(board, "listed"), 4 if register == CONTROL else 3
    addresses = sorted(subject.code)
    runs = (addresses[position : position + length + 1] for position in range(len(addresses) - length))
    *guard, write = next(
        run
        for run in runs
        if [(subject.code[at].name, subject.code[at].operands.get("k")) for at in (run[0], run[-1])]
        == [("mrs", CONTROL), ("msr", register)]
    )
    for address in guard:
        assert write in {at for _, at in subject.findings(instead(subject, address))}
