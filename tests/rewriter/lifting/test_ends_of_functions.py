"""Code that control does not come back from, and data that only looks like code."""

import random

import pytest

from casehard.isa.thumb.registers import LR
from casehard.model.ranges import Range
from tests.support import casehard_command
from tests.support.programs import functions, link
from tests.support.rewriter import EVERY_CORE, address_of, assert_prints, firmware, lifted

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize(("arch", "isolation"), EVERY_CORE)
def test_a_longjmp_may_leave_a_frame_of_its_own(arch, isolation, tmp_path):
    bodies = {
        "main": "push {r4, lr}; sub sp, #8; ldr r0, =variables; bl save; bl show; cmp r0, #0; bne 1f; bl deep;"
        "1: add sp, #8; pop {r4, pc}",
        "save": "mov r1, sp; str r1, [r0]; mov r1, lr; str r1, [r0, #4]; movs r0, #0; bx lr",
        "deep": "push {r4, lr}; bl jump; pop {r4, pc}",
        "jump": "push {r3, lr}; movs r0, #2; bl show; ldr r0, =variables; ldr r1, [r0]; mov sp, r1;"
        "ldr r1, [r0, #4]; mov lr, r1; movs r0, #1; bx lr",
    }
    assert_prints(firmware(tmp_path, arch, **bodies), [0, 2, 1], isolation)


PEND = "ldr r0, =0xe000ed04; ldr r1, =0x10000000; str r1, [r0]; dsb; isb"


@pytest.mark.parametrize(
    "bodies",
    [
        {"main": f"push {{r4, lr}}; {PEND}"},
        {
            "main": "push {r4, lr}; bl leave; .balign 4; shared: .word 0xe000ee00",
            "leave": f"ldr.w r2, shared; {PEND}; bx lr",
        },
        {"main": "push {r4, lr}; ldr r4, =0xe000ed00; bl leave", "leave": f"{PEND}; bx lr"},
    ],
    ids=["inlined", "before another's literals", "before its own literals"],
)
def test_a_function_may_end_by_pending_pendsv(bodies, tmp_path):
    assert_prints(firmware(tmp_path, pendsv="movs r0, #14; bl show; bl finish", **bodies), [14])


def test_data_may_follow_a_handler_that_is_a_breakpoint(tmp_path):
    main = "push {r4, lr}; ldr r0, =marker; ldr r0, [r0]; bl show; pop {r4, pc}"
    image = firmware(tmp_path, main=main, fault="bkpt 0; bkpt 0; marker: .word 0x7188ebf2, 0")
    assert_prints(image, [0x7188EBF2])


def test_a_fault_handler_may_load_its_own_jump(tmp_path):
    """Its literal lies two bytes too early, so the original faults there too."""
    main = "push {r4, lr}; movs r0, #1; bl show; pop {r4, pc}"
    image = firmware(tmp_path, main=main, fault="nop; .hword 0x4a00; bx r2; .word finish")
    assert_prints(image, [1])


def test_random_data_between_functions_is_no_code(tmp_path):
    """Pointers lead to some of the prologues that it holds by chance, and calls from there go anywhere."""
    data = random.Random(1).randbytes(1 << 18)
    (tmp_path / "data").write_bytes(data)
    prologues = [offset for offset in range(4096, len(data) - 4096, 2) if data[offset + 1] == 0xB5]
    image = firmware(
        tmp_path,
        base=0x0800_0000,
        main=f'b.w far; .balign 4; block: .incbin "{tmp_path / "data"}"',
        far="bx lr",
        data="".join(f".word block + {offset + 1};" for offset in prologues),
    )
    program, block = lifted(image), Range(0, len(data)).shifted(address_of(image, "block"))
    assert program.obstacles == []
    assert not any(span.overlaps(block) for span in program.reclaimable)


def test_compressed_data_names_nothing_but_a_function_between_two_pictures(tmp_path):
    (tmp_path / "picture").write_bytes(random.Random(2).randbytes(1 << 15))
    picture = f'.incbin "{tmp_path / "picture"}"'
    image = firmware(
        tmp_path,
        base=0x0800_0000,
        main="push {r4, lr}; ldr r0, =variables; ldr r0, [r0]; blx r0; pop {r4, pc}",
        draw="movs r0, #1; bx lr",
        data=f"{picture}; .word draw, by_chance + 1; {picture}; by_chance: push {{lr}}; pop {{pc}}; {picture}",
    )
    program = lifted(image)
    assert address_of(image, "draw") + 1 in program.mentioned
    assert address_of(image, "by_chance") not in program.functions
    assert len(program.mentioned) < 5000  # of 24,576 words, those at the edges


def test_pointer_authentication_is_refused_by_name(tmp_path):
    bodies = functions(
        reset="pacbti ip, lr, sp; push {ip, lr}; bl leaf; pop {ip, lr}; aut ip, lr, sp; bx lr",
        fault="bti; b .",
        leaf="bti; csel r0, r1, r2, eq; bx lr",
    )
    vectors = ".word 0x20008000, reset, fault, fault, 0, 0, 0, 0, 0, 0, 0, fault, 0, 0, fault, fault\n"
    image = link("armv8m", vectors + bodies, tmp_path / "image.elf", "-Ttext=0")
    done = casehard_command("harden", image, "-o", tmp_path / "out.elf")
    assert done.exit_code == 3
    assert "unknown instruction" in done.stderr
    assert casehard_command("inspect", image).exit_code in (0, 3)


def test_a_kernel_may_have_nothing_behind_the_call_that_starts_it(tmp_path):
    """FreeRTOS's ports for IAR and TI would run on into the next function, which returns through lr."""
    bodies = {
        "main": "push {r4, lr}; bl neighbour; bl start; pop {r4, pc}",
        "start": "ldr r0, [r0]; msr msp, r0; svc 0",
        "neighbour": "adds r0, #1; bx lr",
    }
    image = firmware(tmp_path, **bodies)
    start = lifted(image).functions[address_of(image, "start")]
    assert [node.instruction.name for node in start.nodes] == ["ldr", "msr", "svc"]
    assert not start.nodes[1].live_out >> LR & 1
