"""The comparison, as `harden` and `boot-test` use it."""

import random
from dataclasses import replace

import pytest

import casehard
from casehard.image.files import load
from corpus.options import options_for
from tests.support import as_json, casehard_command, patched
from tests.support.boot_test import (
    DEVICE,
    OPTIONS,
    RAM,
    RISCV_OPTIONS,
    STOP,
    TICKING,
    address_of,
    booted,
    firmware,
    riscv_firmware,
    write,
)
from tests.support.programs import convert

# The address is only known once it runs, so nothing but the boot test can see where the store goes.
STRAY_STORE = f"ldr r0, =variable; ldr r1, =0x60000000; str r1, [r0]; bl store; {write(1)}; {STOP}"
STORE = "ldr r0, [r0]; str r0, [r0]; bx lr"


def harden(image, options=OPTIONS, **changes):
    return casehard.harden(image, image.with_name("out.elf"), replace(options, **changes))


@pytest.mark.toolchain
@pytest.mark.parametrize("isolation", ["checks", "mpu"])
def test_an_output_that_would_stop_at_boot_is_refused_and_not_written(isolation, tmp_path):
    image = firmware(tmp_path / "in.elf", main=STRAY_STORE, store=STORE)
    with pytest.raises(casehard.RefusalError, match=r"boot test.*violation `store`.* to 0x60000000") as refusal:
        harden(image, isolation=isolation)
    assert refusal.value.address == address_of(image, "store") + 2
    assert not (tmp_path / "out.elf").exists()
    assert harden(image, isolation=isolation, boot_test=False).boot_test is None


@pytest.mark.toolchain
@pytest.mark.parametrize("isolation", ["checks", "pmp"])
def test_the_same_holds_on_risc_v(isolation, tmp_path):
    main = "addi sp, sp, -16; sw ra, 12(sp); la a0, variable; li a1, 0x80100000; sw a1, 0(a0); call store; j ."
    image = riscv_firmware(tmp_path / "in.elf", main=main, store="lw a0, 0(a0); sw a0, 0(a0); ret")
    with pytest.raises(casehard.RefusalError, match=r"boot test.*violation `store`"):
        harden(image, RISCV_OPTIONS, isolation=isolation)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("change", "words"),
    [(b"\x43\x24", "writes 0x00000043 to 0x40000000, where the original writes 0x00000042"), (b"\xfe\xe7", "hangs")],
)
def test_boot_test_names_the_first_difference(change, words, tmp_path):
    image = firmware(tmp_path / "in.elf", main=f"{write(1)}; movs r4, #0x42; {write('r4')}; {STOP}")
    output = tmp_path / "out.elf"
    harden(image)
    assert as_json("boot-test", image, output)["summary"]["accesses"] == 2
    broken = patched(output, tmp_path / "broken.elf", {next(load(output).occurrences(b"\x42\x24")): change})
    done = casehard_command("boot-test", image, broken)
    assert done.exit_code == 1
    assert words in done.stdout


@pytest.mark.toolchain
def test_boot_test_takes_raw_files_and_wants_the_original_first(tmp_path):
    raw = convert(firmware(tmp_path / "in.elf", main=f"{write(1)}; {STOP}"), "binary", tmp_path / "in.bin")
    casehard.harden(raw, tmp_path / "out.bin", OPTIONS)
    assert casehard.boot_test(raw, tmp_path / "out.bin").passed
    with pytest.raises(casehard.InputError, match="no manifest"):
        casehard.boot_test(tmp_path / "out.bin", raw)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("main", "ending", "is_early"),
    [
        (STOP, "loops, with no interrupt", False),
        ("2: adds r0, #1; eors r1, r0; b 2b", "was still running", False),
        (f"ldr r0, =0xe000ed0c; ldr r1, =0x05fa0004; str r1, [r0]; {STOP}", "asks for a reset", False),
        ("udf #1", "undefined instruction", True),
        ("ldr r0, =variable; ldr r0, [r0]; bx r0", "where the image has no code", True),
    ],
)
def test_firmware_that_loops_faults_or_resets_is_reported_as_that(main, ending, is_early, tmp_path):
    summary = harden(firmware(tmp_path / "in.elf", main=main)).boot_test
    assert ending in summary.ending
    assert summary.ended_early == is_early


@pytest.mark.toolchain
def test_what_a_function_left_on_the_stack_may_differ(tmp_path):
    """The word is an old return address, which hardening changes."""
    main = f"bl framed; sub sp, #8; ldr r4, [sp, #4]; {write('r4')}; {STOP}"
    image = firmware(tmp_path / "in.elf", main=main, framed="push {r4, lr}; bl leaf; pop {r4, pc}", leaf="bx lr")
    summary = harden(image, reclaim=False).boot_test
    assert (summary.accesses, summary.ended_early) == (0, True)
    assert "what lay on the stack" in summary.ending


@pytest.mark.toolchain
def test_where_an_idle_loop_is_woken_may_differ(tmp_path):
    """The handler sets all flags, and the loop reports whichever it tests next."""
    tests = "; ".join(f"ldrb r0, [r4, #{n}]; cmp r0, #0; it ne; blne seen_{n}; bl framed" for n in range(4))
    reports = {f"seen_{n}": f"movs r0, #0; str r0, [r4]; {write(n)}; bx lr" for n in range(4)}
    image = firmware(
        tmp_path / "in.elf",
        main=f"ldr r4, =variable; movs r0, #0; str r0, [r4]; {TICKING}; 2: {tests}; b 2b",
        systick="ldr r0, =variable; ldr r1, =0x01010101; str r1, [r0]; bx lr",
        framed="push {r4, lr}; bl leaf; pop {r4, pc}",
        leaf="bx lr",
        **reports,
    )
    assert harden(image).boot_test.interrupts > 10


@pytest.mark.toolchain
@pytest.mark.parametrize("isolation", ["checks", "mpu"])
@pytest.mark.parametrize("store", [STORE, "ldr r0, [r0]; cmp r0, #0; it eq; streq r0, [r0]; bx lr"])
def test_a_store_that_one_seed_sends_astray_is_no_difference(store, isolation, tmp_path):
    reads = f"ldr r0, ={DEVICE + 8}; ldr r4, [r0]" + "; ldr r1, [r0, #4]" * 4
    astray = "adds r4, #1; bne 2f; ldr r0, =variable; str r4, [r0]; bl store"
    image = firmware(tmp_path / "in.elf", main=f"{reads}; {astray}; 2: {write(1)}; {STOP}", store=store)
    assert [run.has_crashed for run in booted(image).runs] == [False, True, False]
    assert not harden(image, isolation=isolation).boot_test.ended_early


def test_the_same_input_gives_the_same_summary(sample, tmp_path):
    first, second = (casehard.harden(sample, tmp_path / name) for name in ("a.elf", "b.elf"))
    assert first.boot_test == second.boot_test
    assert first.boot_test.accesses


@pytest.mark.toolchain
@pytest.mark.parametrize(("board", "isolation"), [("m4f", "mpu"), ("m0", "checks"), ("rv32", "pmp")])
def test_a_kernel_s_tasks_and_ticks_run_alike(board, isolation, hardened):
    original, output = hardened("rtos", board, isolation=isolation)
    result = casehard.boot_test(original, output, options_for(board), arguments=["none"], seeds=1, length=0.5)
    assert result.passed
    assert result.summary.tasks >= 2


@pytest.mark.toolchain
@pytest.mark.parametrize("seed", range(24))
def test_random_code_ends_in_a_result(seed, tmp_path):
    noise = ".byte " + ", ".join(map(str, random.Random(seed).randbytes(2000)))
    if seed % 2:
        image, options = (
            firmware(tmp_path / "in.elf", main=f"{TICKING}; ldr r7, ={RAM.start}; b 2f; .ltorg; 2: {noise}"),
            OPTIONS,
        )
    else:
        image, options = riscv_firmware(tmp_path / "in.elf", main=noise), RISCV_OPTIONS
    assert all(run.trace.ending.text != "has not started" for run in booted(image, options).runs)
