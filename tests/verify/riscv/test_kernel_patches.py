"""Undo one patch in a RISC-V kernel's own code: `verify` must fail, and name the rule."""

from functools import cache

import pytest

from casehard.isa.riscv.registers import SP, ZERO
from tests.support.riscv import Subject
from tests.support.rtos import WITH_JUMPS

pytestmark = pytest.mark.toolchain

_read = cache(Subject)


@pytest.fixture(params=[WITH_JUMPS, "microkernel"])
def subject(request, kernel):
    return _read(kernel(request.param, "rv32")[1])


def calls_to(subject, routine):
    return subject.some(lambda address: subject.routine_called(address) == routine, count=2)


def comparison_with_the_limit(subject):
    """Finds a comparison with the stack limit that is alone in its function, so that the calls there need it."""
    low = subject.manifest.memory.tasks.table.start + 8 & 0xFFF

    def is_one(address):
        branch, load = subject.code[address], subject.code.get(subject.before(address))
        return branch.name in ("bgeu", "bltu") and branch.n == SP and load.name == "lw" and load.imm & 0xFFF == low

    found = list(filter(is_one, subject.code))
    by_function = ([at for at in found if at in function] for function in subject.manifest.functions)
    return next(own[0] for own in by_function if len(own) == 1)


@pytest.mark.parametrize("rules", ["open", "listed"])
def test_a_frame_that_is_not_compared_with_the_limit(kernel, rules):
    subject = _read(kernel(WITH_JUMPS, "rv32", rules)[1])
    branch = comparison_with_the_limit(subject)
    for address in (subject.before(branch, 2), subject.before(branch)):
        assert "task-stack" in subject.rules(subject.instead(address))
    assert "task-stack" in subject.rules(subject.instead(branch, subject.text(branch, m=ZERO)))


def test_a_mark_that_is_not_lowered_to_sp(subject):
    branch = comparison_with_the_limit(subject)
    store = next(at for at in subject.code if at > branch and subject.code[at].name == "sw")
    assert ("task-stack", store) in subject.findings(subject.instead(store, subject.text(store).replace("sp", "s11")))
    assert "task-stack" in subject.rules(subject.instead(store))
    assert ("task-stack", store) in subject.findings(subject.instead(branch))


def test_a_trap_return_that_skips_the_switch(subject):
    for address in calls_to(subject, "switch"):
        assert address in {at for _, at in subject.findings(subject.instead(address, "mret"))}


def test_a_first_task_that_starts_unchecked(kernel):
    subject = _read(kernel(WITH_JUMPS, "rv32")[1])
    for address in calls_to(subject, "start"):
        assert address in {at for _, at in subject.findings(subject.instead(address, "jalr zero, 0(ra)"))}


@pytest.mark.parametrize("routine", ["drop_stack", "leave_main"])
def test_a_context_that_is_loaded_before_the_stack_is_given_up(subject, routine):
    for address in calls_to(subject, routine):
        assert "undispatched-handler" in subject.rules(subject.instead(address))


def test_a_handler_that_loads_its_own_stack(subject):
    for address in calls_to(subject, "trap_stack"):
        assert ("untrusted-sp", address) in subject.findings(subject.instead(address, "lw sp, 0(s11)"))


@pytest.mark.parametrize("routine", ["trap_stack", "drop_stack", "leave_main"])
def test_a_routine_that_is_called_through_another_link(subject, routine):
    address = calls_to(subject, routine)[0]
    assert subject.findings(subject.instead(address, subject.text(address, d=7)))


def test_a_task_that_takes_the_stack_of_the_handlers(subject):
    address = comparison_with_the_limit(subject)
    call = f"jal t0, .{subject.spans['trap_stack'].start - address:+}"
    assert ("untrusted-sp", address) in subject.findings(subject.instead(address, call))
