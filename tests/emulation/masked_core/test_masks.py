"""The rules of the ECR extension."""

import random

import pytest

from casehard.emulation.masked_core import host
from casehard.isa.riscv.ecr import next_mask
from casehard.isa.riscv.registers import NAMES
from tests.support.masked_core import (
    DATA,
    EXIT,
    HANDLER,
    HANDLER_MASK,
    OTHER,
    OTHER_MASK,
    RESET_MASK,
    SET_HANDLER,
    START,
    assemble,
    finished,
    machine,
    set_mask,
    stepped,
    values,
    words_of,
)

AIM = set_mask("emb", OTHER_MASK)
COUNTING = ("addi a0, a0, 1;" * 70 + f"{set_mask('emb', RESET_MASK)}; jal zero, .-288",)
RECORD = f"csrrs a0, mcause, zero; csrrs a1, mepc, zero; csrrs a2, mtval, zero; {EXIT}"


def test_each_run_retires_exactly_its_steps():
    made, total = machine(*COUNTING), 0
    for steps in (0, 1, 1, 30, 31, 32, 33, 73, 5, 1000, 100_003):
        total += steps
        outcome, (rounds, place) = made.run(steps), divmod(total, 73)
        assert (outcome.ending, outcome.instructions, outcome.address) == ("limit", total, START + 4 * place)
        assert (made.mask, values(made, "a0")) == (stepped(RESET_MASK, place), [70 * rounds + min(place, 70)])


def test_a_full_store_of_translations_starts_again(monkeypatch):
    monkeypatch.setattr(host, "CODE_SIZE", 4096)
    made = machine(*COUNTING)
    for _ in range(73):
        made.run(20)
    assert values(made, "a0") == [20 * 70]


def test_every_register_is_its_own():
    sums = "".join(f"add {NAMES[i]}, {NAMES[i]}, {NAMES[i - 1]};" for i in range(1, 32))
    masks = "".join(f"ecr.addi ecr{i}, emb, {-i};" for i in range(5, 16))
    made = machine("".join(f"li {NAMES[i]}, {i};" for i in range(32)) + sums + masks)
    made.run(32 + 31 + 11)
    assert made.registers == (*(i * (i + 1) // 2 for i in range(32)), *[0] * 5, *(2**32 - i for i in range(5, 16)))


@pytest.mark.parametrize("offset", [0, 15])
def test_mask_registers_are_loaded_and_stored_as_words(offset):
    listing = f"{AIM}; li a0, {DATA}; ecr.sw emb, {offset}(a0); lw a1, {offset}(a0); ecr.lw ecr9, {offset}(a0); {EXIT}"
    assert values(finished(listing), "emb a1 ecr9") == [OTHER_MASK] * 3


@pytest.mark.parametrize(
    ("jump", "links"),
    [
        ("beq a0, a0, .+1008", False),
        ("jal zero, .+1008", False),
        ("jalr zero, 1(a0)", False),
        ("jal ra, .+1008", True),
        ("jalr a0, 0(a0)", True),
        ("jalr t6, 0(a0)", True),
    ],
)
def test_a_jump_takes_emb_and_a_call_sets_emr(jump, links):
    made = machine(f"{AIM}; li a0, {OTHER}; {jump}")
    made.run(5)
    assert (made.pc, made.mask) == (OTHER, OTHER_MASK)
    assert values(made, "emb emr") == [OTHER_MASK, stepped(RESET_MASK, 5) * links]
    assert (START + 20 in made.registers) == links


def test_a_branch_that_is_not_taken_steps_the_mask():
    assert values(finished(f"{AIM}; bne zero, zero, .+1016; bne zero, zero, .+2; li a0, 7; {EXIT}"), "a0") == [7]


def test_a_return_needs_the_mask_from_emr():
    finished(f"{AIM}; jal ra, .+1016; {EXIT}", "ecr.addi emb, emr, 0; jalr zero, 0(ra)")
    assert machine(f"{AIM}; jal ra, .+1016; {EXIT}", "jalr zero, 0(ra)").run(100).ending == "violation"


def test_a_trap_keeps_the_masks_for_resuming_and_for_skipping():
    skip = "csrrs t0, mepc, zero; addi t0, t0, 4; csrrw zero, mepc, t0; ecr.addi eme, emn, 0; mret"
    made = machine(f"{SET_HANDLER}; {AIM}; ecall; {EXIT}", handler=skip)
    outcome = made.run(100, stop_at_trap=True)
    assert (outcome.ending, outcome.address, outcome.instructions) == ("trap", START + 28, 7)
    assert (made.pc, made.mask) == (HANDLER, HANDLER_MASK)
    assert values(made, "eme emn emb emr") == [stepped(RESET_MASK, 7), stepped(RESET_MASK, 8), OTHER_MASK, 0]
    assert made.run(100).ending == "exit"


@pytest.mark.parametrize(
    ("line", "cause", "value"),
    [
        ("unimp", 2, 0),
        ("csrrw zero, mhartid, zero", 2, 0),
        ("csrrs a5, 0x7c0, zero", 2, 0),
        ("ebreak", 3, 0),
        ("ecall", 11, 0),
        ("lw a5, 4(zero)", 5, 4),
        ("ecr.lw emb, -4(zero)", 5, 2**32 - 4),
        ("ecr.sw emb, 4(zero)", 7, 4),
    ],
)
def test_ordinary_traps(line, cause, value):
    made = finished(f"{SET_HANDLER}; {line}", handler=RECORD)
    assert values(made, "a0 a1 a2 a5 emr") == [cause, START + 20, value, 0, 0]


@pytest.mark.parametrize("line", ["jal a5, .+6", "beq zero, zero, .+6", "jalr a5, 2(t0)"])
def test_a_misaligned_jump_halts_the_core_before_it_links(line):
    made = machine(f"{SET_HANDLER}; {line}", handler=RECORD)
    outcome = made.run(100)
    assert (outcome.ending, outcome.address, outcome.reason) == ("violation", START + 20, "a misaligned jump")
    assert values(made, "a5 emr") == [0, 0]


@pytest.mark.parametrize("line", [".word 0", ".word 0x00010001", "ecr.enter", "sret", "sfence.vma zero, zero"])
def test_a_word_that_is_no_instruction_halts_the_core(line):
    made = machine(f"{SET_HANDLER}; {line}; {EXIT}", handler=RECORD)
    outcome = made.run(100)
    assert (outcome.ending, outcome.address, outcome.instructions) == ("violation", START + 20, 5)
    assert made.run(100) == outcome


def test_a_vectored_interrupt_adds_its_offset_to_the_mask():
    start = f"{SET_HANDLER}; csrrsi zero, mtvec, 1; csrrsi zero, mie, 8; csrrsi zero, mstatus, 8"
    raised = "li t0, 0x2000000; li t1, 1; sw t1, 0(t0); unimp"
    made = finished(f"{start}; {raised}", more={HANDLER + 12: assemble(RECORD, HANDLER_MASK + 12)})
    assert values(made, "a0 a1 eme") == [1 << 31 | 3, START + 44, stepped(RESET_MASK, 11)]


def test_a_wrong_jump_runs_what_the_garbage_decodes_to():
    (meant,), (garbage,) = words_of("li a0, 1"), words_of("li a1, 2")
    made = machine("li a0, 1")
    before = made.snapshot()
    made.run(1)
    assert values(made, "a0 a1") == [1, 0]
    made.restore(before)
    made.mask ^= meant ^ garbage
    made.run(1)
    assert (values(made, "a0 a1"), made.mask) == ([0, 2], next_mask(RESET_MASK ^ meant ^ garbage))


def test_wrong_jumps_end_soon_and_leave_nothing_behind():
    made, chance = machine("addi a0, a0, 1; xor a1, a1, a0; sw a1, 8(sp); slli a2, a1, 3;" * 15), random.Random(1)
    before = made.snapshot()
    targets = [(START + 4 * chance.randrange(60), chance.getrandbits(32)) for _ in range(300)]

    def trial(pc, mask):
        made.restore(before)
        made.pc, made.mask = pc, mask
        return made.run(100, stop_at_trap=True)

    outcomes = [trial(*target) for target in targets]
    assert {outcome.ending for outcome in outcomes} == {"violation", "trap"}
    assert 0 < max(outcome.instructions for outcome in outcomes) < 10
    assert outcomes == [trial(*target) for target in targets]
