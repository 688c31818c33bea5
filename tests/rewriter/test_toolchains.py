"""What the start-up code and libraries of Arm's, IAR's and TI's toolchains do, in firmware of our own."""

import pytest

import casehard
from casehard.model.proofs import ProofStatus
from tests.support.rewriter import EVERY_CORE, STACK_TOP, WIDE, address_of, assert_prints, firmware, lifted

pytestmark = pytest.mark.toolchain

# Steps of start-up, each given (source, target, size). `main` also calls them, so no gap leads to them by chance.
STEPS = {
    "copy": "1: ldm r0!, {r3}; stm r1!, {r3}; subs r2, #4; bne 1b; bx lr",
    "fill": "1: stm r1!, {r0}; subs r2, #4; bne 1b; bx lr",
    "main": "push {r4, lr}; ldr r4, =variables; ldr r0, [r4]; bl show; ldr r0, [r4, #8]; bl show;"
    "movs r0, r4; movs r1, r4; movs r2, #4; bl copy; movs r2, #4; bl fill; pop {r4, pc}",
}
ROWS = "values: .word 0x11, 0x22; rows: .word values, variables, 8, {}, 0x33, variables + 8, 8, {}; rows_end:"
START_UP = {
    "even addresses": {
        "reset": "ldr r0, =first; bx r0",
        "first": "ldr r4, =rows; ldr r5, =rows_end; 1: ldm r4!, {r0-r3}; movs r6, #1; orrs r3, r6; blx r3;"
        "cmp r4, r5; blo 1b; bl enter",
        "enter": "ldr r0, =last; bx r0",
        "last": "bl main; bl finish",
        **STEPS,
        "data": ROWS.format("copy_code", "fill_code"),
    },
    "a return address made by hand": {
        "reset": "adr r0, 3f; ldm r0!, {r4, r5}; subs r0, #8; adds r4, r4, r0; adds r5, r5, r0;"
        "1: cmp r4, r5; bne 2f; bl main; bl finish;"
        "2: mov r6, pc; subs r6, #2b + 3 - 1b; mov lr, r6; ldm r4!, {r0-r3}; movs r6, #1; orrs r3, r6; bx r3;"
        ".balign 4; 3: .word rows - 3b, rows_end - 3b",
        **STEPS,
        "data": ROWS.format("copy_code", "fill_code"),
    },
    "distances": {
        "reset": "ldr r4, =rows; ldr r5, =rows_end; 1: ldm r4!, {r0-r2}; ldr r3, [r4]; adds r3, r3, r4; blx r3;"
        "adds r4, #4; cmp r4, r5; bne 1b; bl main; bl finish",
        **STEPS,
        "data": ROWS.format("copy_code + 1 - .", "fill_code + 1 - ."),
    },
}
SHOW_SP = "mov r0, sp; bl show; bl finish"
STACKS = {
    "base plus size": {
        "reset": f"ldr r0, ={STACK_TOP - 0x1000}; mov sp, r0; ldr r0, =0xffc; add sp, r0;"
        f"mov r7, sp; movs r0, #7; bics r7, r0; mov sp, r7; {SHOW_SP}"
    },
    "asked for on a borrowed stack": {
        "reset": f"bl set_stack; {SHOW_SP}",
        "set_stack": "mov r5, lr; bl scratch; mov lr, r5; mov sp, r0; add sp, #64; push {r5, lr}; bl bounds;"
        "pop {r5, r6}; mov lr, r6; lsrs r1, r1, #3; lsls r1, r1, #3; mov sp, r1; bx lr",
        "scratch": "ldr r0, =variables; bx lr",
        "bounds": f"ldr r1, ={STACK_TOP - 4}; bx lr",
    },
}


def each_of(numbers, function):
    calls = "".join(f"ldr r0, ={number}; bl {function}; bl show;" for number in numbers)
    return f"push {{r4, lr}}; {calls} pop {{r4, pc}}"


CASES = "5: movs r0, #5; b 8f; 6: movs r0, #6; b 8f; 7: movs r0, #7; 8: movs r1, #0; movs r3, #0; pop {r4, pc}"
BOUNDED = "push {r4, lr}; cmp r0, #2; bhs 7f;"
SWITCHES = {
    "a helper that knows the bound": {
        "choose": "push {r4, lr}; movs r3, r0; bl helper; 0: .byte 2, (5f - 0b) / 2, (6f - 0b) / 2, (7f - 0b) / 2;"
        + CASES,
        "helper": "push {r0, r1}; mov r0, lr; subs r1, r0, #1; ldrb r1, [r1]; cmp r3, r1; blo 1f; movs r3, r1;"
        "1: ldrb r3, [r0, r3]; adds r3, r3, r3; adds r3, r3, r0; pop {r0, r1}; bx r3",
    },
    "doubled by an addition": {
        "choose": f"{BOUNDED} movs r1, r0; add r1, pc; ldrb r1, [r1, #4]; adds r1, r1, r1; 0: add pc, r1;"
        f".byte (5f - 0b - 4) / 2, (6f - 0b - 4) / 2; {CASES}"
    },
    "distances in bytes": {
        "choose": f"{BOUNDED} adr r1, 1f; ldrb r1, [r1, r0]; 0: add pc, r1;"
        f".balign 4; 1: .byte 5f - 0b - 4, 6f - 0b - 4; {CASES}"
    },
    "distances in halfwords": {
        "choose": f"{BOUNDED} lsls r0, r0, #1; adr r1, 1f; ldrh r1, [r1, r0]; 0: add pc, r1;"
        f".balign 4; 1: .hword 5f - 0b - 4, 6f - 0b - 4; {CASES}"
    },
}
# The word behind each call holds a choice for each argument: a slot to go on in, or 3 to return 99.
# One slot relies on the flags that the helper has left.
INLINE_ARGUMENTS = {
    "main": each_of([0, 1, 2], "two_slots").replace("pop {r4, pc}", "movs r0, #0; bl no_slot; bl show; pop {r4, pc}"),
    "two_slots": "push {r4, lr}; bl classify; .balign 4; .word 0x301; b.w 1f; movs r0, #8; bx lr;"
    "1: ite lo; movlo r0, #9; movhs r0, #0; bx lr",
    "no_slot": "push {r4, lr}; bl classify; .balign 4; .word 3",
    "classify": "add lr, lr, #2; bic lr, lr, #3; ldr r4, [lr], #4; lsls r0, #2; lsr r4, r4, r0; and r4, r4, #3;"
    "cmp r4, #3; beq 1f; add ip, lr, r4, lsl #2; pop {r4, lr}; orr ip, ip, #1; bx ip; 1: movs r0, #99; pop {r4, pc}",
}
DIVISION = {
    "main": each_of([20, -20], "signed_third"),
    "signed_third": "cmp r0, #0; bpl third; mov ip, lr; negs r0, r0; bl third; negs r0, r0; bx ip",
    "third": "movs r1, #0; 1: subs r0, #3; bmi 2f; adds r1, #1; b 1b; 2: movs r0, r1; bx lr",
}


def with_code_labels(bodies):
    """Adds a label to each step that is not typed as a function, and so has no Thumb bit."""
    return {name: f"{name}_code: {body}" if name in STEPS else body for name, body in bodies.items()}


def assert_not_refuted(image, output):
    proof = casehard.prove(image.with_name("original.elf"), output, second_opinion=False)
    assert [one for one in proof.unproved if one.standing is ProofStatus.REFUTED] == []


@pytest.mark.parametrize(("arch", "isolation"), EVERY_CORE)
@pytest.mark.parametrize("table", START_UP)
def test_a_start_up_table_needs_no_pointers(table, arch, isolation, tmp_path):
    image = firmware(tmp_path, arch, **with_code_labels(START_UP[table]))
    assert_not_refuted(image, assert_prints(image, [0x11, 0x33], isolation))


@pytest.mark.parametrize("table", START_UP)
def test_such_a_table_labels_only_its_steps(table, tmp_path):
    image = firmware(tmp_path, **with_code_labels(START_UP[table]))
    functions = lifted(image).functions
    labelled = {name for name in (*STEPS, "show", "finish") if functions[address_of(image, name)].address_taken}
    assert labelled == {"copy", "fill"}


@pytest.mark.parametrize(("arch", "isolation"), EVERY_CORE)
@pytest.mark.parametrize("stack", STACKS)
def test_start_up_may_set_sp_in_steps(stack, arch, isolation, tmp_path):
    image = firmware(tmp_path, arch, **STACKS[stack])
    assert_not_refuted(image, assert_prints(image, [STACK_TOP - 8], isolation))


def test_a_base_and_a_size_show_the_stack(tmp_path):
    program = lifted(firmware(tmp_path, **STACKS["base plus size"]))
    assert program.functions[program.vectors[1]].stack_areas == [casehard.Range(STACK_TOP - 0x1000, STACK_TOP - 8)]


@pytest.mark.parametrize(("arch", "isolation"), EVERY_CORE)
@pytest.mark.parametrize("switch", SWITCHES)
def test_a_switch_is_known_by_what_it_does(switch, arch, isolation, tmp_path):
    image = firmware(tmp_path, arch, main=each_of([0, 1, 2, 3, -1], "choose"), **SWITCHES[switch])
    assert_not_refuted(image, assert_prints(image, [5, 6, 7, 7, 7], isolation, boot_test=True))


@pytest.mark.parametrize(("arch", "isolation"), WIDE)
def test_a_helper_may_read_arguments_behind_its_call(arch, isolation, tmp_path):
    image = firmware(tmp_path, arch, **INLINE_ARGUMENTS)
    assert_not_refuted(image, assert_prints(image, [8, 9, 99, 99], isolation))


@pytest.mark.parametrize(("arch", "isolation"), EVERY_CORE)
def test_a_return_address_may_wait_in_ip(arch, isolation, tmp_path):
    image = firmware(tmp_path, arch, **DIVISION)
    assert_not_refuted(image, assert_prints(image, [6, -6 & 0xFFFF_FFFF], isolation))


def test_encodings_that_only_other_toolchains_write(tmp_path):
    """`itt al` keeps two short additions from changing the flags, and `add.w r0, r1, sp` has sp last."""
    main = (
        "push {r4, lr}; movs r0, #0; .hword 0xbfe4, 0x3001, 0x3002; it eq; addeq r0, #4; bl show;"
        "movs r1, #16; .hword 0xeb01, 0x000d; bl show; pop {r4, pc}"
    )
    image = firmware(tmp_path, main=main)
    assert_not_refuted(image, assert_prints(image, [7, STACK_TOP + 8]))


def test_pieces_of_printf_fall_into_each_other(tmp_path):
    bodies = {
        "main": each_of([100, 120, 63], "decimal"),
        "decimal": "cmp r0, #100; beq.w one; nop",
        "hexadecimal": "cmp r0, #120; beq.w two; nop",
        "unknown": "movs r0, #0; bx lr",
        "one": "push {r4, lr}; movs r0, #1; pop {r4, pc}",
        "two": "movs r0, #2; bx lr",
    }
    assert_prints(firmware(tmp_path, **bodies), [1, 2, 0])


def test_a_string_between_functions_stays(tmp_path):
    """It decodes as code that runs on into the next function, which nothing is seen to call."""
    bodies = {
        "main": "push {r4, lr}; ldr r0, =table; ldr r0, [r0]; blx r0; bl show; bl after; pop {r4, pc}",
        "named": 'push {r4, lr}; adr r0, 1f; bl first_word; pop {r4, pc}; .balign 4; 1: .asciz "01234567890"',
        "unseen": "movs r0, #1; bx lr",
        "after": "push {r4, lr}; pop {r4, pc}",
        "first_word": "ldr r0, [r0]; bx lr",
    }
    image = firmware(tmp_path, data="table: .word named", **bodies)
    assert lifted(image).functions[address_of(image, "unseen")].address_taken
    assert_prints(image, [0x33323130])
