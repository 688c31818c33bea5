"""Each saving is made, runs the same, and is derived again by the verifier."""

from dataclasses import replace

import pytest

import casehard
from casehard.image.files import load
from casehard.isa.thumb.encode import encode
from corpus.boards import run
from tests.support import as_json, casehard_command, manifest_of, patched, tool
from tests.support.programs import cortex_m

pytestmark = pytest.mark.toolchain

UNDER_MPU = casehard.Options(isolation="mpu", boot_test=False)  # these functions are not made to run
BODIES = {
    "main": "push {r4, lr}; bl leaf; bl early; bl fill; bl local; ldr r0, =leaf; bl visit\n"
    "cbz r0, 1f; bl fatal; 1: pop {r4, pc}",
    "leaf": "push {r4, lr}; adds r4, r0, #1; muls r0, r4; pop {r4, pc}",
    "early": "push {r4, lr}; cbnz r0, 1f; pop {r4, pc}; 1: bl leaf; pop {r4, pc}",
    "fill": "1: cmp r0, r2; bne 2f; bx lr; 2: strb r1, [r0], #1; b 1b",
    "local": "sub sp, #72; add r3, sp, #72; add r2, r3, r0, lsl #2; ldr r3, [r2, #-64]\n"
    "str r3, [r2, #-64]; movs r2, #0; add sp, #72; bx lr",
    "visit": "push {r4, lr}; blx r0; pop {r4, pc}",
    "fatal": "1: wfi; b 1b",
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("savings")
    casehard.harden(cortex_m(folder / "in.elf", **BODIES), folder / "out.elf", UNDER_MPU)
    return folder / "out.elf"


def mnemonics(image, function):
    lines = tool("objdump", "--no-show-raw-insn", f"--disassemble={function}", image).splitlines()
    return " ".join(line.split("\t")[1].partition(".")[0] for line in lines if ":\t" in line)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("leaf", "push adds muls ldmia bx"),
        ("early", "push cbnz ldmia bx sub str bl"),
        ("fill", "strbt adds cmp bne"),
        ("local", "sub add add ldr strt"),
        ("__casehard_shortcut", "subs beq b"),
    ],
)
def test_the_shorter_form_is_made(small, function, expected):
    name = next(name for name in load(small).function_names.values() if name.startswith(function))
    assert expected in mnemonics(small, name)


def address_of(image, function):
    return next(address for address, name in load(image).function_names.items() if name == function)


def rules_broken(image, folder, writes=(), **changes):
    mutant = patched(image, folder / "mutant.elf", writes, replace(manifest_of(image), **changes).to_bytes())
    return {finding.rule for finding in casehard.verify(mutant).findings}


def test_lr_must_really_be_untouched(small, tmp_path):
    assert rules_broken(small, tmp_path, {address_of(small, "leaf") + 2: encode("mov lr, r0").code}) == {
        "unprotected-return"
    }


def test_a_function_that_is_said_never_to_return_must_not(small, tmp_path):
    fatal, never_return = address_of(small, "fatal"), manifest_of(small).never_return
    assert fatal in never_return
    assert rules_broken(small, tmp_path, {fatal: encode("bx lr").code}) == {"broken-promise"}
    assert rules_broken(small, tmp_path, never_return=(*never_return, address_of(small, "leaf"))) == {"broken-promise"}


def test_a_return_address_in_a_temporary_rests_on_every_callee(hardened, tmp_path):
    original, output = hardened("victim", "rv32", symbols=True)
    keeps, callee = manifest_of(output).keeps, address_of(output, "poke")
    assert [run(image, "rv32", "return").status for image in (original, output)] == [66, 0]
    holder = keeps[callee].bit_length() - 1
    change = (0x0002 | holder << 7 | 1 << 2).to_bytes(2, "little")  # c.slli holder, 1
    assert "broken-promise" in rules_broken(output, tmp_path, {callee: change * 2})
    assert rules_broken(output, tmp_path, keeps={}) == {"unprotected-return"}


def test_no_saving_is_made_where_another_path_would_see_it(tmp_path):
    bodies = {
        "main": "push {r4, lr}; bl first; bl second; bl twice; bl far; pop {r4, pc}",
        "first": "ldr r0, [r0]; adds r2, r0, #12; tail: str r1, [r2, #-4]; movs r2, #0; bx lr",
        "second": "adds r1, #1; b tail",
        "twice": "push {r4, lr}; ldr lr, [sp, #4]; mov r0, lr; bl first; pop {r4, pc}",
        "far": "adds r2, r0, #12; ldr r1, [r2, #4092]; str r1, [r2, #-8]; movs r2, #0; bx lr",
    }
    casehard.harden(cortex_m(tmp_path / "in.elf", **bodies), tmp_path / "out.elf", UNDER_MPU)
    assert "adds subs strt" in mnemonics(tmp_path / "out.elf", "first")


def test_the_report_has_the_cost(tmp_path):
    image, output = cortex_m(tmp_path / "in.elf", **BODIES), tmp_path / "out.elf"
    command = "harden", image, "-o", output, "--isolation", "mpu", "--no-boot-test"
    cost = as_json(*command)["cost"]
    sizes = {symbol.name: symbol.size for symbol in load(output).symbols}
    assert cost["ram"] == sum(span.size for span in manifest_of(output).memory.protected) > 0
    assert cost["added_routines"] == sum(size for name, size in sizes.items() if name.startswith("__casehard_"))
    assert [(grown["before"], grown["after"]) for grown in cost["grown_most"] if grown["name"] == "early"] == [
        (12, sizes["early"])
    ]
    assert f"+{sizes['early'] - 12} bytes, from 12: early" in casehard_command(*command).stdout
