"""Each change to a masked image must be rejected, under the rule that it breaks."""

from dataclasses import replace

import pytest

from bench.masking import mask
from casehard.isa.riscv.ecr import next_mask
from casehard.model.ranges import Range
from casehard.sealing.blocks import BLOCK, CELL, Sealer
from casehard.sealing.images import cells
from casehard.sealing.keys import read_key
from tests.support import manifest_of, patched
from tests.support.masking import NOP, Masked, failed_rules, program

pytestmark = pytest.mark.toolchain

IN_IMMEDIATE = 1 << 24
BRANCH = r"b(eq|ne|lt|ge)"
TABLE_JUMP = (r"addi \w+, zero", "remu", "slli", "auipc", "add ", "ecr.lw emb, 24", "lw ", "jalr zero")


def test_unchanged_copies_pass(small, small_sealed, tiny):
    assert small.rules() == small_sealed.rules() == tiny.rules() == set()


@pytest.mark.parametrize("transfer", [BRANCH, "jal ra", "jal zero"])
def test_a_wrong_mask_before_a_transfer(small, transfer):
    for address in small.find("ecr.lui emb", transfer):
        assert "wrong-mask" in small.rules(small.flipped(address, IN_IMMEDIATE))


@pytest.mark.parametrize("transfer", [BRANCH, "jal ra"])
def test_no_mask_before_a_transfer(small, transfer):
    for address in small.find("ecr.lui emb", transfer):
        assert "wrong-mask" in small.rules(small.instead(address, NOP))


def test_a_wrong_lower_half_of_a_mask(tiny):
    for address in tiny.find("ecr.addi emb, emb", count=9):
        assert "wrong-mask" in tiny.rules(tiny.flipped(address, IN_IMMEDIATE))


def test_a_branch_to_another_target(small):
    for address in small.find(BRANCH):
        assert "wrong-mask" in small.rules(small.flipped(address, 1 << 9))  # by four bytes


def table_jump(subject):
    """Returns where one starts, and its rows."""
    (address,) = subject.find(*TABLE_JUMP, count=1)
    first, count = address + 4 * len(TABLE_JUMP), int(subject.text[address].split()[-1], 0)
    return address, range(first, first + 8 * count, 8)


@pytest.mark.parametrize(("offset", "bits"), [(0, 4), (4, IN_IMMEDIATE)], ids=["address", "mask"])
def test_a_wrong_first_or_last_row_of_a_jump_table(small, offset, bits):
    _, rows = table_jump(small)
    for row in (rows[0], rows[-1]):
        assert small.code.masks[small.image.number(row)] == small.image.number(row + 4)
        assert "wrong-mask" in small.rules(small.flipped(row + offset, bits))


def test_a_table_jump_with_another_stride(small):
    shift = table_jump(small)[0] + 8
    assert small.text[shift].endswith(", 0x3")
    assert "wrong-mask" in small.rules(small.instead(shift, small.text[shift].removesuffix("3") + "2"))


def test_a_table_jump_that_reaches_beyond_its_rows(small):
    address, rows = table_jump(small)
    load = small.text[address].rpartition(" ")[0]
    for count in (len(rows) + 1, 0, -1):  # a remainder by zero bounds nothing
        assert "wrong-mask" in small.rules(small.instead(address, f"{load} {count}"))


def test_a_wrong_mask_in_the_first_or_last_row_for_longjmp(two_setjmps):
    subject, table = two_setjmps, two_setjmps.routine("resume_table")
    assert table.size > 8
    for row in (table.start, table.end - 8):
        assert subject.code.masks[subject.image.number(row)] == subject.image.number(row + 4)
        assert "wrong-mask" in subject.rules(subject.flipped(row + 4, IN_IMMEDIATE))


def test_a_last_row_of_the_entry_table_that_leads_to_a_wrong_mask(small):
    last, entry = small.routine("entry_table").end - 8, small.routine("call_entry").start
    assert small.image.number(entry) != small.code.masks[entry + 4]
    assert "wrong-mask" in small.rules({last + 4: (entry + 4).to_bytes(4, "little")})


def test_a_wrong_mask_before_a_function(small):
    table = small.routine("entry_table")
    entries = [entry for row in range(table.start, table.end, 8) if (entry := small.image.number(row + 4))]
    for entry in (entries[0], entries[-1]):
        assert small.image.number(entry - 4) == small.code.masks[entry]
        assert "wrong-mask" in small.rules(small.flipped(entry - 4, IN_IMMEDIATE))


def test_an_indirect_call_that_skips_the_lookup(small):
    for address in small.find("ecr.lw emb, -4", "jalr zero", within=small.routine("call_entry")):
        assert "wrong-mask" in small.rules(small.instead(address, NOP))


def test_a_word_that_is_no_instruction(small):
    for address in small.find("addi"):
        assert "wrong-mask" in small.rules(small.flipped(address, 1))


@pytest.mark.parametrize("what", [("ecr.sw emr",), ("ecr.lw emb", "jalr zero, 0.ra"), ("ecr.addi emb, emr",)], ids=str)
def test_a_return_mask_that_is_not_saved_or_not_loaded(small, what):
    firmware = Range(small.image.entry, small.routine("trap_entry").start)
    for address in small.find(*what, within=firmware):
        assert small.rules(small.instead(address, NOP)) & {"wrong-mask", "return-mask"}


@pytest.mark.parametrize("what", ["ecr.sw emr", "ecr.lw emb, -4.a", "ecr.addi emb, emr"])
def test_a_lost_return_mask_is_a_finding_of_return_mask(small, what):
    (address,) = small.find(what, count=1)
    assert "return-mask" in small.rules(small.instead(address, NOP))


def test_a_return_mask_in_another_slot(tiny):
    (address,) = tiny.find("ecr.sw emr")
    assert "return-mask" in tiny.rules(tiny.flipped(address, 1 << 9))


@pytest.mark.parametrize(("old", "new"), [("lw ra", "lw ra, 8(sp)"), ("xori", "addi sp, sp, 16")])
def test_a_return_with_another_address_or_stack(tiny, old, new):
    (address,) = tiny.find(old)
    assert "return-mask" in tiny.rules(tiny.instead(address, new))


def test_return_masks_on_top_of_the_stack(tiny, tmp_path):
    manifest = manifest_of(tiny.path)
    memory = replace(manifest.memory, shadow=manifest.memory.stack)
    mutant = patched(tiny.path, tmp_path / "mutant.elf", new_manifest=replace(manifest, memory=memory).to_bytes())
    assert "return-mask" in failed_rules(mutant, tiny.key)


@pytest.mark.parametrize("what", ["ecr.sw eme", "ecr.sw emb", "ecr.sw emr", "sw t1, 24"])
def test_a_trap_entry_that_saves_less(small, what):
    (address,) = small.find(what, within=small.routine("trap_entry"))
    assert "trap-mask" in small.rules(small.instead(address, NOP))


@pytest.mark.parametrize("step", [0, 1, 3, 7], ids=["emb", "emr", "mepc", "eme"])
def test_a_trap_exit_that_restores_less(small, step):
    (address,) = small.find("ecr.lw emb", "ecr.lw emr", "csrrs", "lw t2", "sub", "andi", "add ", "ecr.lw eme")
    assert "trap-mask" in small.rules(small.instead(address + 4 * step, NOP))


@pytest.mark.parametrize("text", ["sw zero, 8(t0)", "addi sp, sp, -16"], ids=["overwritten", "sp moved"])
def test_a_handler_that_loses_the_saved_masks(small, text):
    (address,) = small.find("lw t1, 20.t0", "lw t0, 16.t0")
    assert "trap-mask" in small.rules(small.instead(address, text))


@pytest.mark.parametrize("what", ["ecr.lw emt", "csrrw t0, mtvec"])
def test_boot_code_that_leaves_traps_unprepared(small, what):
    (address,) = small.find(what)
    assert "trap-mask" in small.rules(small.instead(address, NOP))


def test_a_wrong_mask_for_traps(small):
    assert small.rules(small.flipped(small.routine("trap_entry").start - 4, IN_IMMEDIATE)) & {"trap-mask", "wrong-mask"}


@pytest.mark.parametrize("text", ["csrrw zero, mtvec, a0", "ecr.lui emt, 0x12345", "mret"])
def test_firmware_that_changes_how_traps_are_taken(tiny, text):
    (address,) = tiny.find("xori")
    assert "trap-mask" in tiny.rules(tiny.instead(address, text))


@pytest.mark.parametrize("shared", [True, False], ids=["another's", "zero"])
def test_a_function_whose_mask_is_not_its_own(tmp_path, key, shared):
    body = "addi sp, sp, -16; sw ra, 12(sp); call one; call two; lw ra, 12(sp); addi sp, sp, 16; ret"
    original = program(tmp_path / "in.elf", main=body, one="li a0, 111; ret", two="li a0, 222; ret")
    subject = Masked(original, tmp_path / "out.elf", key, mask(original, tmp_path / "out.elf", "rv32im", key))
    (one,), (two,) = subject.find("addi a0, zero, 111"), subject.find("addi a0, zero, 222")
    masks = subject.code.masks
    (load,) = subject.find(f"ecr.lui emb, {masks[two] >> 12:#x}$")
    new = masks[one] * shared
    writes = subject.instead(load, f"ecr.lui emb, {new >> 12:#x}")
    for address in range(two, two + 12, 4):
        writes |= subject.flipped(address, masks[address] ^ new)
        new = next_mask(new)
    assert subject.rules(writes) == {"shared-mask"}


class Cells:
    """Of a sealed image: `code` and `data` list the blocks by what they hold."""

    def __init__(self, subject):
        self.sealer, self.cells, self._start = Sealer(read_key(subject.key)), cells(subject.image), subject.image.entry
        self.opened = {block: self.sealer.open(block, cell) for block, cell in self.cells.items()}
        self.code = [block for block, opened in self.opened.items() if opened.executable]
        self.data = [block for block, opened in self.opened.items() if not opened.executable]

    def stored(self, block):
        return self._start + (block - self._start) // BLOCK * CELL

    def resealed(self, block, **changed):
        return {self.stored(block): self.sealer.seal(block, *self.opened[block]._replace(**changed))}


@pytest.mark.parametrize("kind", ["code", "data"])
@pytest.mark.parametrize("offset", [0, 16, 20, 28], ids=["ciphertext", "nonce", "validity", "tag"])
def test_a_flipped_bit_in_a_cell(tiny_sealed, kind, offset):
    sealed = Cells(tiny_sealed)
    address = sealed.stored(getattr(sealed, kind)[-1]) + offset
    assert "broken-seal" in tiny_sealed.rules(tiny_sealed.flipped(address, 1))


def test_swapped_cells(tiny_sealed):
    sealed = Cells(tiny_sealed)
    first, second = sealed.code[-2:]
    writes = {sealed.stored(first): sealed.cells[second], sealed.stored(second): sealed.cells[first]}
    assert "broken-seal" in tiny_sealed.rules(writes)


def test_code_that_is_marked_no_execute(tiny_sealed):
    sealed = Cells(tiny_sealed)
    assert tiny_sealed.rules(sealed.resealed(sealed.code[1])) == set()
    assert tiny_sealed.rules(sealed.resealed(sealed.code[1], executable=False)) == {"broken-seal"}


def test_data_that_is_marked_executable(tiny_sealed):
    sealed = Cells(tiny_sealed)
    assert tiny_sealed.rules(sealed.resealed(sealed.data[-1], executable=True)) == {"executable-data"}


def test_a_manifest_that_claims_seals_for_an_image_without_any(tiny, tiny_sealed, tmp_path):
    mutant = patched(tiny.path, tmp_path / "mutant.elf", new_manifest=manifest_of(tiny_sealed.path).to_bytes())
    assert failed_rules(mutant, tiny.key) == {"not-sealed"}
