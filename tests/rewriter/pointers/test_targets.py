"""Which calls are narrowed to a table, and which labels go. Each way for a pointer to escape must keep its label."""

import pytest

from casehard.image.files import load
from casehard.model.evidence import Evidence
from casehard.model.exempt import ExemptCode
from casehard.model.ranges import Range
from casehard.rewriter.pointers.targets import narrow_targets
from casehard.rewriter.thumb.lift import lift
from casehard.rewriter.thumb.transfer import FRAMES
from tests.support.programs import cortex_m

pytestmark = pytest.mark.toolchain

MASKED = "and r0, r0, #1; ldr r2, =table; ldr r3, [r2, r0, lsl #2]; movs r0, #0; blx r3"
BOTH, ALL = {"first", "second"}, {"first", "second", "third"}
TABLES = "table: .word first, second; next: .word third"


def narrowed(folder, code, data=TABLES, writable=(), evidence=None):
    """Returns the entries of each narrowed call, and the functions that have lost their label."""
    path = cortex_m(
        folder / "image.elf",
        main=f"push {{r4, lr}}; ldr r4, =0x20000000; ldr r0, [r4]; {code}; movs r0, #0; movs r1, #0; pop {{r4, pc}}",
        user="ldr r3, [r0, #4]; bx r3",
        first="movs r0, #1; bx lr",
        second="movs r0, #2; bx lr",
        third=f"movs r0, #3; bx lr; .section .rodata; .balign 4; {data}; .text",
    )
    program = lift(load(path), "armv7m", ExemptCode(), evidence or Evidence())
    narrow_targets(program, FRAMES, writable)
    names, functions = program.image.function_names, program.functions.values()
    calls = [{names[at] for at in node.table_entries} for f in functions for node in f.nodes if node.table_entries]
    return calls, {names[f.address] for f in functions if f.is_pointer_confined and f.address in names}


@pytest.mark.parametrize(
    ("code", "data", "entries"),
    [
        (MASKED, TABLES, BOTH),
        ("cmp r0, #1; bhi 1f; ldr r2, =table; ldr r3, [r2, r0, lsl #2]; movs r0, #0; blx r3; 1:", TABLES, BOTH),
        ("ldr r2, =table; ldr r3, [r2, r0, lsl #2]; movs r0, #0; blx r3", TABLES, ALL),  # nothing shows its end
        (
            "ldr r4, =table; 1: ldr r3, [r4], #4; cbz r3, 2f; blx r3; b 1b; 2:",
            "table: .word first, second, 0, third",
            BOTH,
        ),
    ],
    ids=["mask", "comparison", "no bound", "null pointer"],
)
def test_a_call_reaches_its_table_alone(tmp_path, code, data, entries):
    assert narrowed(tmp_path, code, data) == ([entries], entries)


@pytest.mark.parametrize(
    ("code", "data", "dropped"),
    [
        ("ldr r0, =table; bl user", TABLES, set()),
        ("ldr r0, =table + 4; bl user", TABLES, set()),
        ("ldr r0, =table; str r0, [r4]", TABLES, set()),
        ("ldr r0, =outer; bl user", f"outer: .word 7; {TABLES}", set()),
        ("ldr r0, =table; ldr r0, [r0, #4]; str r0, [r4]", TABLES, set()),
        ("ldr r0, =table; ldrb r0, [r0, #5]; strb r0, [r4]", TABLES, set()),
        ("ldr r0, [r4]; ldr r2, =table - 192; ldr r3, [r2, r0, lsl #2]; blx r3", f".space 200; {TABLES}", set()),
        ("ldr r0, [r4]; cbz r0, 1f; ldr r0, =table; 1: ldr r3, [r0]; blx r3", TABLES, set()),
        ("nop", f"{TABLES}; .word table", set()),
        ("ldr r0, =second; str r0, [r4]", TABLES, {"first"}),
        ("nop", f"{TABLES}; .word second", {"first"}),
        ("nop", f"{TABLES}; .byte 0; .4byte second", {"first"}),
    ],
    ids=[
        *("passed", "row passed", "stored", "in a structure", "entry stored", "bytes copied", "biased base"),
        *("joined", "named by data", "named by code", "in another table", "unaligned"),
    ],
)
def test_an_entry_that_may_get_elsewhere_keeps_its_label(tmp_path, code, data, dropped):
    assert narrowed(tmp_path, f"{MASKED}; {code}", data) == ([BOTH], dropped)


def test_a_table_that_may_change_is_no_constant_table(tmp_path):
    assert narrowed(tmp_path, MASKED, writable=[Range(0x0800_0000, 0x0800_1000)]) == ([], set())
    assert narrowed(tmp_path, MASKED, "table: .word first, 0xffffffff") == ([], set())


def test_an_address_that_code_forms_keeps_its_label_unless_it_is_a_handler(tmp_path):
    compared = "ldr r1, =first; cmp r0, r1; bne 1f; str r0, [r4, #4]; 1:"
    assert narrowed(tmp_path, compared, ".word 0") == ([], set())
    assert narrowed(tmp_path, f"{compared} str r1, [r4]", ".word 0") == ([], set())


def test_what_the_boot_test_saw_keeps_a_label(tmp_path):
    narrowed(tmp_path, MASKED)
    second = next(at for at, name in load(tmp_path / "image.elf").function_names.items() if name == "second")
    assert narrowed(tmp_path, MASKED, evidence=Evidence(pointers=frozenset({second + 1}))) == ([BOTH], {"first"})
