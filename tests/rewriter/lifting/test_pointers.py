"""Functions that no plain pointer leads to, and what the boot test's evidence adds."""

import pytest

from casehard.image.files import load
from casehard.model.evidence import Copy, Evidence
from casehard.model.ranges import Range, covered
from casehard.rewriter.lifters import lift
from tests.support.programs import functions, link
from tests.support.rewriter import address_of, assert_prints, firmware, lifted

pytestmark = pytest.mark.toolchain

ADD_ONE = "adds r0, #1; nop; nop; nop; bx lr"
# Runs of bytes, each a count and a byte to repeat, until a count of 0. They spell a pointer to `add_one`.
PACKED = {
    "reset": "ldr r4, =steps; ldm r4, {r0, r1, r3}; orr r3, r3, #1; blx r3; bl main; bl finish",
    "unpack": "unpack_code: 1: ldrb r2, [r0], #1; cbz r2, 3f; ldrb r3, [r0], #1;"
    "2: strb r3, [r1], #1; subs r2, #1; bne 2b; b 1b; 3: bx lr",
    "main": "push {r4, lr}; movs r0, #1; bl add_one; ldr r1, =variables; ldr r1, [r1]; blx r1; bl show; pop {r4, pc}",
    "add_one": f"add_one_code: {ADD_ONE}",
    "data": "steps: .word packed, variables, unpack_code;"
    "packed: .byte 1, add_one_code - reset + 0x41, 3, 0, 0; .balign 4",
}


def test_a_pointer_in_packed_data_is_seen_in_ram(tmp_path):
    image = firmware(tmp_path, **PACKED)
    assert_prints(image, [3], boot_test=True)
    program = lifted(image, evidence=Evidence(pointers=frozenset([address_of(image, "add_one") + 1])))
    assert program.functions[address_of(image, "add_one")].address_taken
    assert not program.functions[address_of(image, "show")].address_taken
    assert program.notes == []


def test_packed_data_that_nobody_has_seen_may_point_anywhere(tmp_path):
    image = firmware(tmp_path, **PACKED)
    program = lifted(image)
    assert program.functions[address_of(image, "add_one")].address_taken
    assert "a pointer may call any function" in program.notes[0]


@pytest.mark.parametrize("base", [0, 0x0800_0000])
def test_a_table_may_be_passed_to_the_function_that_calls_through_it(base, tmp_path):
    bodies = {
        "main": "push {r4, lr}; bl one; bl two; ldr r0, =distance; bl by_distance; ldr r0, =even; bl by_address;"
        "pop {r4, pc}",
        "by_distance": "ldr r1, [r0]; add r1, r0; bx r1",
        "by_address": "ldr r1, [r0]; adds r1, #1; bx r1",
        "one": f"one_code: {ADD_ONE}",
        "two": f"two_code: {ADD_ONE}",
    }
    image = firmware(tmp_path, base=base, data="distance: .word one_code + 1 - .; even: .word two_code", **bodies)
    found = lifted(image).functions
    assert {name for name in bodies if found[address_of(image, name)].address_taken} == {"one", "two"}


def test_machine_code_in_an_array_is_callable_and_stays(tmp_path):
    main = "push {r4, lr}; ldr r4, =array; movs r0, #14; orr r1, r4, #1; blx r1; bl show; ldrh r0, [r4]; bl show;"
    image = firmware(tmp_path, main=main + "pop {r4, pc}", data="array: .hword 0x3001, 0x4770")
    assert_prints(image, [15, 0x3001])


def test_a_target_that_only_running_shows_is_callable(tmp_path):
    main = "push {r4, lr}; movs r0, #1; bl add_one; ldr r1, =scrambled; ldr r1, [r1]; rbit r1, r1; rbit r1, r1;"
    main += "lsrs r1, r1, #20; blx r1; bl show; pop {r4, pc}"
    data = "scrambled: .word (add_one_code - reset + 0x41) << 20"
    image = firmware(tmp_path, main=main, add_one=f"add_one_code: {ADD_ONE}", data=data)
    assert not lifted(image).functions[address_of(image, "add_one")].address_taken
    assert_prints(image, [3], boot_test=True)


def test_code_that_is_read_as_data_stays(tmp_path):
    """The address passes through RAM, so only the boot test sees what is read."""
    main = "push {r4, lr}; bl add_one; ldr r4, =variables; ldr r0, =add_one; str r0, [r4]; ldr r0, [r4];"
    main += "ldrh r0, [r0, #-1]; bl show; pop {r4, pc}"
    assert_prints(firmware(tmp_path, main=main, add_one=ADD_ONE), [0x3001], boot_test=True)


def test_evidence_labels_no_return_address_and_no_vector(tmp_path):
    main = "push {r4, lr}; bl add_one; back: bl task; bl show; pop {r4, pc}"
    image = firmware(tmp_path, main=main, add_one=ADD_ONE, task=ADD_ONE)
    back, fault, task = (address_of(image, name) for name in ("back", "fault", "task"))
    evidence = Evidence(pointers=frozenset([back + 1]), handlers=frozenset([fault]), tasks=frozenset([task, back]))
    program = lifted(image, evidence=evidence)
    assert [address for address, function in program.functions.items() if function.address_taken] == [task]


def test_a_jump_table_that_was_read_still_moves(tmp_path):
    main = "cmp r0, #1; bhi 2f; jump: tbb [pc, r0]; table: .byte 1, 2; adds r0, #1; 2: bx lr"
    image = firmware(tmp_path, main=main)
    table = Range(address_of(image, "table"), address_of(image, "table") + 2)
    program = lifted(image, evidence=Evidence(reads={address_of(image, "jump"): (table,)}))
    assert covered(table, program.reclaimable)


def test_code_that_is_copied_along_with_the_vectors_still_moves(tmp_path):
    image = firmware(tmp_path, main="push {r4, lr}; bl show; pop {r4, pc}")
    first, reset = Range(0, 128), address_of(image, "reset")
    for copies, moves in (((), False), ((Copy(first, 0x2000_0000),), True)):
        program = lifted(image, evidence=Evidence(reads={reset: (first,)}, copies=copies))
        assert covered(Range(reset, reset + 4), program.reclaimable) == moves


def test_a_table_at_the_end_of_the_image_may_be_read_too_far(tmp_path):
    main = "push {r4, lr}; ldr r0, =table; ldr r0, [r0, #12]; movs r0, #1; bl show; pop {r4, pc}"
    image = firmware(tmp_path, main=main, data="table: .word 1")
    assert not load(assert_prints(image, [1], boot_test=True)).read(address_of(image, "table") + 12, 4)


def test_risc_v_follows_distances_and_evidence(tmp_path):
    bodies = {
        "start": "li sp, 0x20008000; call one; call two; la a0, distance; call by_distance; call by_register; 1: j 1b",
        "by_distance": "lw a1, (a0); add a1, a1, a0; jr a1",
        "by_register": "jr a2",
        "one": "addi a0, a0, 1; ret",
        "two": "addi a0, a0, 2; ret",
    }
    source = f"{functions(**bodies)}.balign 4; distance: .word one - ."
    image = link("rv32", source, tmp_path / "symbols.elf", "-Ttext=0x10000000", "-e0x10000000")
    one, two, site = (address_of(image, name) for name in ("one", "two", "by_register"))
    for evidence, taken in ((Evidence(), [one]), (Evidence(targets={site: frozenset([two])}), [one, two])):
        found = lift(load(image), "rv32", evidence=evidence).functions
        assert [address for address, function in found.items() if function.address_taken] == taken
