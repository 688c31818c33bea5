"""The models of the cores, on firmware whose right behaviour follows from the architecture manuals."""

import random

import pytest

from casehard.emulation.boot_test.trace import Outcome
from casehard.isa.riscv.arithmetic import signed
from tests.support.boot_test import (
    DEVICE,
    RISCV_OPTIONS,
    STOP,
    TICKING,
    booted,
    firmware,
    riscv_firmware,
    write,
    written,
)

pytestmark = pytest.mark.toolchain

PEND_SV = "ldr r0, =0xe000ed04; ldr r1, =0x10000000; str r1, [r0]"
ENABLE_BOTH = "ldr r0, =0xe000e100; movs r1, #3; str r1, [r0]"


def first_run(tmp_path, **bodies):
    return booted(firmware(tmp_path / "in.elf", **bodies)).runs[0]


def test_a_masked_interrupt_waits_until_it_is_unmasked(tmp_path):
    main = f"cpsid i; {PEND_SV}; {write(1)}; cpsie i; {write(3)}; {PEND_SV}; {write(4)}; {STOP}"
    assert written(first_run(tmp_path, main=main, pendsv=f"{write(2)}; bx lr")) == [1, 2, 3, 2, 4]


@pytest.mark.parametrize(("priorities", "order"), [(0x0040, [1, 2, 3]), (0x4040, [1, 3, 2])])
def test_only_a_more_urgent_interrupt_preempts_a_handler(priorities, order, tmp_path):
    def pend(line):
        return f"ldr r0, =0xe000ef00; movs r1, #{line}; str r1, [r0]"

    main = f"ldr r0, =0xe000e400; ldr r1, ={priorities}; str r1, [r0]; {ENABLE_BOTH}; {pend(0)}; {STOP}"
    run = first_run(tmp_path, main=main, irq0=f"{write(1)}; {pend(1)}; {write(3)}; bx lr", irq1=f"{write(2)}; bx lr")
    assert written(run)[:3] == order


def test_an_exception_from_the_process_stack_keeps_registers_and_flags(tmp_path):
    on_psp = "ldr r0, =0x20004004; msr psp, r0; movs r0, #2; msr control, r0; isb"
    main = f"{on_psp}; movs r1, #9; cmp r1, #9; svc 0; ite eq; moveq r4, r1; movne r4, #0; {write('r4')}"
    svc = f"{write('lr')}; mrs r1, psp; {write('r1')}; movs r1, #1; bx lr"
    run = first_run(tmp_path, main=f"{main}; {write('sp')}; {STOP}", svc=svc)
    assert written(run) == [0xFFFF_FFFD, 0x2000_4000 - 32, 9, 0x2000_4004]


def test_the_instruction_behind_an_it_block_with_a_store_still_runs(tmp_path):
    block = "ldr r0, =variable; movs r4, #0; cmp r4, #0; ite eq; streq r4, [r0]; addne r4, #1; b 2f; 2: adds r4, #2"
    assert written(first_run(tmp_path, main=f"{block}; adds r4, #4; {write('r4')}; {STOP}")) == [6]


def test_the_mpu_refuses_an_unprivileged_store_and_memory_stays_as_it_was(tmp_path):
    privileged_only = "ldr r0, =0xe000ed94; ldr r1, =0x20000010; str r1, [r0, #8]; ldr r1, =0x01000009"
    main = f"{privileged_only}; str r1, [r0, #12]; movs r1, #5; str r1, [r0]; ldr r4, =variable"
    report = f"ldr r0, =0xe000ed34; ldr r0, [r0]; {write('r0')}; ldr r0, [r4]; {write('r0')}; {STOP}"
    stores = "str r1, [r4]; movs r1, #6; strt r1, [r4]"
    assert written(first_run(tmp_path, main=f"{main}; {stores}; {STOP}", hard_fault=report)) == [0x2000_0000, 5]


@pytest.mark.parametrize("wait", ["nop", "wfi", "wfe", "ldr r1, [r4, #4]; adds r1, #1; str r1, [r4, #4]"])
def test_ticks_end_a_wait_for_them(wait, tmp_path):
    main = f"ldr r4, =variable; movs r0, #0; str r0, [r4]; {TICKING}; 2: {wait}; ldr r0, [r4]; cmp r0, #20; blo 2b"
    systick = "ldr r0, =variable; ldr r1, [r0]; adds r1, #1; str r1, [r0]; bx lr"
    run = first_run(tmp_path, main=f"{main}; cpsid i; {write('r0')}; {STOP}", systick=systick)
    assert (written(run), run.trace.ending.outcome) == ([20], Outcome.WAITING)


def test_polling_ends_when_the_right_bits_come_by(tmp_path):
    poll = f"ldr r0, ={DEVICE + 8}; 2: ldr r1, [r0]; and r1, #0x3c; cmp r1, #0x28; bne 2b"
    runs = booted(firmware(tmp_path / "in.elf", main=f"{poll}; {write(1)}; {STOP}")).runs
    assert [written(run) for run in runs] == [[1]] * 3


@pytest.mark.parametrize(
    ("loop", "last"),
    [
        ("ldr r4, =2000000000; 2: subs r4, #1; bne 2b", 0),
        ("movs r4, #0; ldr r5, =3000000001; 2: nop; adds r4, #3; cmp r4, r5; blo 2b", 3000000003),
        ("ldr r4, =0x70000000; 2: subs r4, #2; cmp r4, #101; bgt 2b", 100),
    ],
)
def test_a_long_delay_is_passed_with_the_result_that_it_would_have(loop, last, tmp_path):
    assert written(first_run(tmp_path, main=f"{loop}; {write('r4')}; {STOP}")) == [last]


def test_an_interrupt_that_crashes_one_run_is_withheld_from_the_next(tmp_path):
    reads = f"ldr r0, ={DEVICE + 8}" + "; ldr r1, [r0]" * 4
    main = f"{reads}; {ENABLE_BOTH}; wfi; wfi; wfi; cpsid i; {write(1)}; {STOP}"
    runs = booted(firmware(tmp_path / "in.elf", main=main, irq0="movs r0, #0; blx r0", irq1="bx lr")).runs
    assert [(run.has_crashed, written(run)) for run in runs] == [(True, []), (False, [1]), (False, [1])]


def test_a_risc_v_hart_takes_traps_and_timer_interrupts(tmp_path):
    show = f"li t0, {DEVICE}; csrr t1, mcause; sw t1, 0(t0)"
    trap = f".balign 4; 3: {show}; bltz t1, 2f; csrr t1, mepc; addi t1, t1, 4; csrw mepc, t1; mret; 2: csrw mie, zero"
    main = f"la t0, 3f; csrw mtvec, t0; ecall; li t0, 0x80; csrw mie, t0; csrsi mstatus, 8; wfi; j .; {trap}; mret"
    run = booted(riscv_firmware(tmp_path / "in.elf", main=main), RISCV_OPTIONS).runs[0]
    assert (written(run), run.trace.interrupts) == ([11, 0x8000_0007], 1)


def test_counters_and_a_vendor_s_csr_read_the_same_in_every_run(tmp_path):
    main = f"li t0, {DEVICE}; csrr t1, mcycle; csrr t1, mcycle; sw t1, 0(t0); csrwi 0x7c0, 5; csrr t1, 0x7c0"
    image = riscv_firmware(tmp_path / "in.elf", main=f"{main}; sw t1, 0(t0); j .")
    first, second = (written(booted(image, RISCV_OPTIONS).runs[0]) for _ in range(2))
    assert first == second
    assert first[1] == 5


def test_bit_manipulation_gives_what_its_definitions_do(tmp_path):
    a, b = (random.Random(seed).getrandbits(32) for seed in (2, 3))
    expected = {
        "sh2add t1, a0, a1": 4 * a + b,
        "andn t1, a0, a1": a & ~b,
        "min t1, a0, a1": min(signed(a, 32), signed(b, 32)),
        "rori t1, a0, 8": a >> 8 | a << 24,
        "clz t1, a1": 32 - len(f"{b:b}"),
        "bexti t1, a0, 4": a >> 4 & 1,
        "rev8 t1, a0": int.from_bytes(a.to_bytes(4, "big"), "little"),
    }
    steps = "; ".join(f"{text}; sw t1, 0(t0)" for text in expected)
    main = f".option arch, +zba, +zbb, +zbs; li t0, {DEVICE}; li a0, {a}; li a1, {b}; {steps}; j ."
    run = booted(riscv_firmware(tmp_path / "in.elf", main=main), RISCV_OPTIONS).runs[0]
    assert written(run) == [value & 0xFFFF_FFFF for value in expected.values()]
