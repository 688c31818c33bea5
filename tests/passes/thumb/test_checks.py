"""Isolation `checks`, on ARMv6-M and on the larger cores: firmware runs the same, and attacks on it do not."""

import subprocess

import pytest

import casehard
from casehard import Range
from corpus.boards import BOARDS, run
from corpus.build import build
from corpus.options import options_for
from tests.support import VIOLATION, assert_runs_the_same, casehard_command, manifest_of, tool
from tests.support.attacks import CAUGHT, NEUTRALISED, SIEGE, attack
from tests.support.programs import cortex_m

pytestmark = pytest.mark.toolchain

CORPUS = [
    ("idioms", "m0", "gcc", "-O0"),
    ("storm", "m0", "clang", "-Oz"),
    ("pointers", "m0", "gcc", "-O2"),
    ("checked", "m0", "gcc", "-O2"),
    ("checked", "m3", "gcc", "-O2"),
    ("storm", "m4f", "gcc", "-O2"),
    ("drivers", "m33", "clang", "-O2"),
    ("drivers", "stm32", "gcc", "-O0"),
    ("handwritten", "m3", "gcc", "-O2"),
]
OWN_MPU = "-O2 -DOWN_MPU"


@pytest.fixture
def checked(hardened):
    return lambda *how, **options: hardened(*how, isolation="checks", **options)


def violation(cause):
    return VIOLATION, f"casehard: violation: {cause}\n"


@pytest.mark.parametrize("how", CORPUS, ids=" ".join)
def test_firmware_runs_the_same(checked, how):
    assert_runs_the_same(*checked(*how), how[1])


@pytest.mark.parametrize("passes", [(), ("cfi",), ("shadow-stack",), ("store-hardening",)], ids=str)
def test_each_pass_alone_runs_the_same_on_armv6m(checked, passes):
    assert_runs_the_same(*checked("checked", "m0", passes=passes), "m0")


def test_armv6m_runs_the_same_with_no_reclaim(checked):
    assert_runs_the_same(*checked("checked", "m0", reclaim=False), "m0")


@pytest.mark.parametrize("board", ["m0", "m4f"])
def test_attacks_on_the_firmware_are_stopped(checked, board):
    images = checked("victim", board)
    outcomes = {scenario: attack(images, board, scenario) for scenario in [*NEUTRALISED, *CAUGHT]}
    expected = {scenario: violation(cause) for scenario, cause in CAUGHT.items()}
    assert outcomes == expected | dict.fromkeys(NEUTRALISED, (0, "SAFE\n"))


@pytest.mark.parametrize(
    ("program", "board", "scenarios"),
    [
        ("siege", "m3", list(SIEGE)),
        ("checked", "m0", ["recursion", "large-frames", "large-alloca", "returned-frame", "goto", "skip"]),
    ],
)
def test_attacks_on_the_protections_are_stopped(checked, program, board, scenarios):
    images = checked(program, board)
    outcomes = {scenario: attack(images, board, scenario) for scenario in scenarios}
    assert outcomes == {scenario: violation(SIEGE[scenario]) for scenario in scenarios}


def test_a_nested_interrupt_cannot_change_a_frame_that_is_not_yet_saved(checked):
    original, output = checked("checked", "m0")
    assert any("HIJACKED" in run(original, "m0", str(delay)).output for delay in range(345, 360))
    outcomes = [run(output, "m0", str(delay)).output for delay in (*range(190, 330, 14), *range(330, 365))]
    preempted = [outcome for outcome in outcomes if outcome]
    assert outcomes[0] == outcomes[-1] == ""
    assert preempted[-1].startswith("FIRST")
    assert {outcome.partition("\n")[2] for outcome in preempted} == {"casehard: violation: context\n"}


@pytest.mark.parametrize("board", ["m0", "m3"])
def test_the_edges_of_writable_memory_are_exact(checked, board):
    ram = Range(BOARDS[board].ram, BOARDS[board].ram + BOARDS[board].ram_size)
    output = checked("checked", board, ram=[ram])[1]
    memory = manifest_of(output).memory
    legal = [memory.records.start - 4, memory.shadow.end, memory.stack.start, 0xE000_ED04, 0xE000_ED10]
    illegal = [memory.records.start - 3, memory.shadow.end - 1, ram.start - 1, ram.end - 3, 0xE000_ED08, 0xFFFF_FFFE]
    illegal += [0x2200_0000 + 32 * (memory.shadow.start - ram.start), 0x100]
    statuses = {hex(address): run(output, board, f"@{address:x}").status for address in (*legal, *illegal)}
    assert statuses == dict.fromkeys(map(hex, legal), 0) | dict.fromkeys(map(hex, illegal), VIOLATION)


@pytest.mark.parametrize(("board", "cause"), [("m0", "context"), ("m3", "stack")])
def test_firmware_keeps_its_mpu_but_cannot_forge_a_frame_with_it(checked, board, cause):
    images = checked("checked", board, "gcc", OWN_MPU)
    assert_runs_the_same(*images, board, "own-mpu")
    assert attack(images, board, "forged-frame") == violation(cause)


def test_the_firmware_handles_the_faults_of_its_own_mpu(checked):
    assert_runs_the_same(*checked("checked", "m3", "gcc", OWN_MPU), "m3", "own-fault")


def test_the_mpu_scheme_suggests_checks_for_such_firmware(tmp_path):
    with pytest.raises(casehard.RefusalError, match="--isolation checks"):
        casehard.harden(
            build("checked", "m3", "gcc", OWN_MPU), tmp_path / "out.elf", options_for("m3", isolation="mpu")
        )


def test_a_larger_core_s_code_is_refused_for_armv6m(tmp_path):
    image = cortex_m(tmp_path / "wide.elf", main="udiv r0, r0, r1; bx lr")
    with pytest.raises(casehard.RefusalError, match=r"ARMv6-M has no instruction .*udiv"):
        casehard.harden(image, tmp_path / "out.elf", casehard.Options(arch="armv6m"))


def compiled(folder, text, cpu, flash, ram, ram_size):
    source, original = folder / "small.c", folder / "small.elf"
    source.write_text(text)
    layout = (
        f"-Wl,--defsym=__flash={flash},--defsym=__flash_size=256K,--defsym=__ram={ram},--defsym=__ram_size={ram_size}"
    )
    flags = [f"-mcpu={cpu}", "-O2", "-w", "--specs=picolibc.specs", "--oslib=semihost"]
    tool("gcc", *flags, "-Wl,-z,noexecstack,--no-warn-rwx-segments", layout, source, "-o", original)
    return original


def test_armv8m_baseline_keeps_its_own_instructions(tmp_path):
    text = """#include <stdio.h>
        #include <stdlib.h>
        static int cell = 700, *volatile pointer = &cell;
        int main(void) { printf("%d\\n", __atomic_add_fetch(pointer, 7, __ATOMIC_SEQ_CST) / *pointer); exit(0); }"""
    board, output = BOARDS["m33"], tmp_path / "out.elf"
    original = compiled(tmp_path, text, "cortex-m23", board.flash, board.ram, "64K")
    casehard.harden(original, output, casehard.Options(stack=2048, on_violation="semihost"))
    assert (manifest_of(output).arch, manifest_of(output).isolation) == ("armv6m", "checks")
    assert all(name in tool("objdump", "-d", output) for name in ("sdiv", "stlex", "cbz"))
    assert_runs_the_same(original, output, "m33")


def test_an_image_runs_on_a_real_cortex_m0(tmp_path):
    """The other boards run ARMv6-M code on a Cortex-M3, which would forgive a wide or unaligned access."""
    text = """#include <setjmp.h>
        #include <stdio.h>
        #include <stdlib.h>
        static jmp_buf back;
        static volatile int calls;
        static int order(const void *a, const void *b) { return *(const char *)a - *(const char *)b; }
        void arm_pendsv_isr(void) { calls++; }
        int main(void) {
            char text[] = "hardened";
            if (!setjmp(back)) { qsort(text, 8, 1, order); puts(text); longjmp(back, 1); }
            *(volatile unsigned *)0xE000ED04 = 1u << 28;
            __asm volatile("dsb; isb");
            printf("%d\\n", calls);
            fflush(stdout);
            *(volatile unsigned *volatile *)&back[0] = (unsigned *)0xE000ED08;
            **(volatile unsigned *volatile *)&back[0] = 0;
            exit(0);
        }"""
    original, output = compiled(tmp_path, text, "cortex-m0", 0, 0x2000_0000, "16K"), tmp_path / "out.elf"
    casehard.harden(original, output, casehard.Options(stack=2048, on_violation="semihost", boot_test=False))

    def on_microbit(image):
        command = ["qemu-system-arm", "-M", "microbit", "-display", "none", "-serial", "none", "-monitor", "none"]
        command += ["-nic", "none", "-chardev", "stdio,id=out", "-semihosting-config", "enable=on,chardev=out"]
        done = subprocess.run(
            [*command, "-kernel", image],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=20,
            check=False,
        )
        return done.returncode, done.stdout

    assert on_microbit(original) == (0, "addeehnr\n1\n")
    assert on_microbit(output) == (VIOLATION, "addeehnr\n1\ncasehard: violation: store\n")


@pytest.mark.parametrize("board", ["m0", "m4f"])
def test_the_gate_and_the_gadget_count_need_no_map(checked, board):
    output = checked("victim", board)[1]
    assert casehard_command("check", output, "--policy", "hardened").exit_code == 0
    summary = casehard.gadgets(output).summary
    assert summary.reachable < summary.found / 4
    assert summary.unconfined_store == 0
