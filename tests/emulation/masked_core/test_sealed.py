"""Sealed memory."""

import random

import pytest

from casehard.model.errors import InputError
from casehard.sealing.blocks import Opened
from tests.support.masked_core import (
    DATA,
    EXIT,
    OTHER,
    OTHER_MASK,
    RESET_MASK,
    SEALER,
    SEMIHOST,
    START,
    assemble,
    finished,
    machine,
    set_mask,
    values,
)

TEXT = {DATA: bytes(range(1, 33))}
# Sixteen bytes of code in each of two blocks, which use two blocks of data and one that is blank.
LOOP = f"""li t0, {DATA}; lw a0, 0(t0); sb a0, 16(t0); lw a0, 32(t0)
    addi a1, a1, 1; {set_mask("emb", RESET_MASK)}; jal zero, .-28"""


def test_a_store_seals_its_blocks_again():
    made = machine(f"li t0, {DATA}; li t1, -1; sw t1, 30(t0); lw a0, 32(t0); {EXIT}", sealed=True, more=TEXT)
    loaded, blank = made.read_cell(DATA + 16), made.read_cell(DATA + 32)
    assert (made.run(100).ending, values(made, "a0"), blank) == ("exit", [0xFFFF], SEALER.blank(DATA + 32))
    assert made.read_cell(DATA + 16) == SEALER.reseal(DATA + 16, loaded, bytes(range(17, 31)) + b"\xff\xff", 0xFFFF)
    assert SEALER.open(DATA + 32, made.read_cell(DATA + 32)) == Opened(b"\xff\xff" + bytes(14), 3, False)


def test_each_store_of_the_same_value_gives_another_cell():
    made, seen = machine(LOOP, sealed=True, more=TEXT), set()
    for _ in range(5):
        made.run(8)
        seen.add(made.read_cell(DATA + 16))
    assert len(seen) == 5


def test_bytes_that_are_not_valid_load_as_zero():
    made = machine(f"li t0, {DATA}; lw a0, 0(t0); lw a1, 0(t0); {EXIT}", sealed=True)
    made.write_cell(DATA, SEALER.seal(DATA, b"\xff" * 16, 0b0101, False))
    made.run(100)
    assert values(made, "a0 a1") == [0xFF00FF] * 2


@pytest.mark.parametrize("block", [START, START + 16, DATA, DATA + 16, DATA + 32])
def test_a_flipped_bit_is_caught_at_the_next_use_of_a_block_already_opened(block):
    made, chance = machine(LOOP, sealed=True, more=TEXT), random.Random(block)
    made.run(80)
    warm = made.snapshot()
    for bit in chance.sample(range(256), 20):
        made.write_cell(block, (int.from_bytes(made.read_cell(block)) ^ 1 << bit).to_bytes(32))
        outcome = made.run(8)
        assert (outcome.ending, outcome.reason) == ("violation", f"the seal of the block at {block:#x} is broken")
        assert outcome.instructions - 80 == {START: 0, DATA: 1, DATA + 16: 2, DATA + 32: 3, START + 16: 4}[block]
        made.restore(warm)
        assert (made.run(16).ending, values(made, "a1")) == ("limit", [12])
        made.restore(warm)


def test_a_block_from_another_address_is_caught():
    made = machine(LOOP, sealed=True, more=TEXT)
    made.write_cell(DATA, made.read_cell(DATA + 16))
    assert "seal" in made.run(8).reason


def test_a_broken_block_that_is_never_reached_does_no_harm():
    made = machine(f"li t6, 0x100000; li t5, 0x5555; sw t5, 0(t6); {EXIT}", sealed=True)
    made.write_cell(START + 16, bytes(32))
    assert made.run(100).ending == "exit"


def test_semihosting_checks_seals():
    made = machine(f"li a0, 4; li a1, {DATA}; {SEMIHOST}", sealed=True, more=TEXT)
    made.write_cell(DATA + 16, bytes(32))
    assert ("seal" in made.run(100).reason, made.printed) == (True, b"")


def test_a_broken_seal_behind_a_semihosting_call_is_a_violation():
    made = machine(f"li a0, 0; li a1, 0; {SEMIHOST}", sealed=True)
    made.write_cell(START + 16, bytes(32))
    outcome = made.run(100)
    assert (outcome.ending, "seal" in outcome.reason) == ("violation", True)


def test_data_does_not_run_even_with_the_right_mask():
    start, more = f"{set_mask('emb', OTHER_MASK)}; li t0, {DATA}; jalr zero, 0(t0)", {DATA: assemble(EXIT, OTHER_MASK)}
    finished(start, more=more)
    assert "no-execute" in machine(start, more=more, sealed=True).run(100).reason


def test_code_that_was_stored_to_does_not_run():
    start = f"{set_mask('emb', OTHER_MASK)}; li t0, {OTHER}; lw t1, 0(t0); sw t1, 0(t0); jalr zero, 0(t0)"
    finished(start, EXIT)
    assert "no-execute" in machine(start, EXIT, sealed=True).run(100).reason


def test_bytes_that_are_not_valid_do_not_run():
    outcome = machine("li a0, 1", sealed=True).run(100)
    assert (outcome.ending, outcome.address, "not valid" in outcome.reason) == ("violation", START + 4, True)


@pytest.mark.parametrize(("sealed", "address", "size"), [(False, DATA, 32), (True, DATA + 1, 32), (True, DATA, 16)])
def test_what_is_no_cell_is_refused(sealed, address, size):
    with pytest.raises(InputError, match=r"cell|block"):
        machine(EXIT, sealed=sealed).write_cell(address, bytes(size))
