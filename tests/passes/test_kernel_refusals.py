"""What cannot be protected is refused with the address or the bytes needed, and with what would settle it."""

import re
from dataclasses import replace

import pytest

import casehard
from casehard import Range, Task, TaskRules
from casehard.image.files import load
from corpus.boards import BOARDS
from corpus.build import build
from corpus.options import options_for
from tests.support import assert_runs_the_same, casehard_command, manifest_of
from tests.support.masking import program
from tests.support.programs import cortex_m
from tests.support.rtos import STATIC, address_of, policy_file, refusal_of, tasks_of, unstripped_build

_RESUME = "ldr r0, =0x20000000; ldr r0, [r0]; msr psp, r0; {}; ldr lr, =0xFFFFFFFD; bx lr"
_CONTEXT = "li t0, 0x80200000; lw sp, 0(t0)"
_WITH_TRAP = "la t0, trap; csrw mtvec, t0; {}; ret"

# `bad` marks the instruction that is refused.
CORTEX_M = {
    "drops its privilege": {
        "main": "svc 0; bx lr",
        "kernel_trap": _RESUME.format("movs r1, #3; bad: msr control, r1"),
    },
    "thread code moves to the process stack": {
        "main": "movs r0, #2; bad: msr control, r0; svc 0; bx lr",
        "kernel_trap": _RESUME.format("isb"),
    },
    "a handler changes the main stack pointer": {
        "main": "svc 0; bx lr",
        "kernel_trap": _RESUME.format("ldr r1, =0x20000004; ldr r1, [r1]; bad: msr msp, r1"),
    },
    "no exception return goes there": {"main": "bad: msr psp, r0; bx lr"},
}
RISC_V = {
    "sp comes from a CSR in an unusual way": {
        "trap": f"bad: csrr sp, mtval; call serve; {_CONTEXT}; mret",
    },
    "uses its new sp as more than an empty stack": {
        "trap": f"{_CONTEXT}; bad: sw a0, 4(sp); call serve; {_CONTEXT}; mret",
    },
    "works on a stack that it has loaded": {
        "main": _WITH_TRAP.format("j first"),
        "first": "li t0, 0x80200000; bad: lw sp, 0(t0); call serve; lw t0, 0(sp); csrw mepc, t0; mret",
    },
    "saves its own context": {
        "main": _WITH_TRAP.format("j swap"),
        "swap": "addi sp, sp, -16; sw ra, 0(sp); bad: sw sp, 0(a0); lw sp, 0(a1); lw ra, 0(sp); addi sp, sp, 16; ret",
    },
}


def assert_refused_at_bad(image, reason):
    done = casehard_command("harden", image, "-o", image.with_name("out.elf"))
    assert (done.exit_code, image.with_name("out.elf").exists()) == (3, False)
    assert all(part in done.stderr for part in (reason, f"{address_of(load(image), 'bad'):#010x}", "remedy: "))
    assert any(reason in obstacle.reason for obstacle in casehard.inspect(image).obstacles)


@pytest.mark.toolchain
@pytest.mark.parametrize("reason", CORTEX_M)
def test_a_switch_that_cannot_be_protected_on_cortex_m(reason, tmp_path):
    assert_refused_at_bad(cortex_m(tmp_path / "kernel.elf", **CORTEX_M[reason]), reason)


@pytest.mark.toolchain
@pytest.mark.parametrize("reason", RISC_V)
def test_a_switch_that_cannot_be_protected_on_risc_v(reason, tmp_path):
    usual = {"main": _WITH_TRAP.format("ecall"), "serve": "ret", "trap": f"{_CONTEXT}; mret"}
    assert_refused_at_bad(program(tmp_path / "kernel.elf", **usual | RISC_V[reason]), reason)


def refusal_of_list(board, folder, listed, symbols=False):
    image = unstripped_build(STATIC, board) if symbols else build(STATIC, board)
    return refusal_of(image, folder, options_for(board, tasks=TaskRules(listed=listed)))


def span_of(unstripped, name):
    symbol = next(symbol for symbol in unstripped.symbols if symbol.name == name)
    return Range(symbol.value & ~1, (symbol.value & ~1) + symbol.size)


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_a_missing_task_is_refused_where_it_is_created_and_the_remedy_works(board, tmp_path):
    unstripped, (director, *others) = load(unstripped_build(STATIC, board)), tasks_of(STATIC, board)
    refusal = refusal_of_list(board, tmp_path, others)
    assert refusal.address in span_of(unstripped, "main")
    line = re.fullmatch(r"add (\{.*\}) to tasks\.list", refusal.remedy)[1]
    assert f"{director.entry:08x}" in line
    rows = ", ".join([line, *(f"{{ entry = {task.entry} }}" for task in others)])
    policy, output = policy_file(tmp_path, f"[tasks]\nlist = [{rows}]"), tmp_path / "out.elf"
    casehard.harden(build(STATIC, board), output, options_for(board), policy=policy)
    assert_runs_the_same(build(STATIC, board), output, board)


@pytest.mark.toolchain
def test_a_task_that_is_listed_with_another_stack_than_it_is_given(tmp_path):
    unstripped, (director, *others) = load(unstripped_build(STATIC, "m3")), tasks_of(STATIC, "m3")
    refusal = refusal_of_list("m3", tmp_path, [replace(director, stack="forged_stack"), *others], symbols=True)
    assert refusal.address in span_of(unstripped, "main")
    assert refusal.remedy == f'add {{ entry = "director_task", stack = "{director.stack}" }} to tasks.list'


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("task", "reason", "at"),
    [
        (Task("no_such_task"), "no function of the image", None),
        (Task(0x70_0000), "no function of the image", None),
        (Task("director_stack"), "no function of the image", None),
        (Task("vTaskDelay"), "no pointer leads to", "vTaskDelay"),
        (Task("worker_task", "no_such_stack"), "no array that can hold one", "worker_task"),
        (Task("worker_task", "released"), "no array that can hold one", "worker_task"),
        (Task("worker_task", Range(0x2000_8000, 0x2000_8010)), "no array that can hold one", "worker_task"),
    ],
    ids=str,
)
def test_a_task_that_the_image_does_not_have(task, reason, at, tmp_path):
    unstripped = load(unstripped_build(STATIC, "m3"))
    refusal = refusal_of_list("m3", tmp_path, [*tasks_of(STATIC, "m3"), task], symbols=True)
    assert reason in refusal.reason
    assert refusal.address == (address_of(unstripped, at) if at else unstripped.entry & ~1)
    assert f'entry = "{task.entry if isinstance(task.entry, str) else hex(task.entry)}" in tasks.list' in refusal.remedy


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
@pytest.mark.parametrize("reason", ["overlap", "overlaps the main stack", "other RAM"])
def test_a_stack_in_a_place_where_none_can_be(board, reason, tmp_path):
    tasks, top = tasks_of(STATIC, board), BOARDS[board].ram + BOARDS[board].ram_size
    stack = {
        "overlap": tasks[0].stack.shifted(64),
        "overlaps the main stack": Range(top - 1024, top),
        "other RAM": Range(0x6000_0000, 0x6000_0400),
    }[reason]
    refusal = refusal_of_list(board, tmp_path, [*tasks, Task(tasks[0].entry, stack)])
    assert (refusal.address, reason in refusal.reason) == (stack.start, True)
    assert re.search(r"tasks\.list|\[tasks\]", refusal.remedy)


def test_rules_for_firmware_that_has_no_kernel(sample):
    refusal = refusal_of(sample, sample.parent, policy=policy_file(sample.parent, "[tasks]\nat-boot = 2"))
    assert "switches no context" in refusal.reason
    assert "remove [tasks]" in refusal.remedy


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_a_kernel_needs_the_shadow_stack(board, tmp_path):
    unstripped = load(unstripped_build("microkernel", board))
    refusal = refusal_of(build("microkernel", board), tmp_path, options_for(board, passes=("store-hardening", "cfi")))
    switches = ("trap_entry", "start_first") if BOARDS[board].is_riscv else ("arm_svc_isr", "arm_systick_isr")
    assert any(refusal.address in span_of(unstripped, name) for name in switches)
    assert 'add "shadow-stack" to passes' in refusal.remedy


@pytest.mark.toolchain
@pytest.mark.parametrize("program", ["rtos", "microkernel"])
def test_on_risc_v_cfi_alone_leaves_the_switch_as_it_is(hardened, program):
    assert_runs_the_same(*hardened(program, "rv32", passes=("cfi",)), "rv32", "soak@300")


@pytest.mark.toolchain
def test_isolated_tasks_need_checked_stores(tmp_path):
    image, rules = build(STATIC, "m3"), TaskRules(listed=tasks_of(STATIC, "m3"), isolated=True)
    refusal = refusal_of(image, tmp_path, options_for("m3", tasks=rules, passes=("shadow-stack", "cfi")))
    assert 'add "store-hardening" to passes' in refusal.remedy
    with pytest.raises(casehard.InputError, match=r"tasks\.isolated needs the isolation checks"):
        casehard.harden(image, tmp_path / "out.elf", options_for("m3", tasks=rules, isolation="mpu"))


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_too_little_ram_is_refused_with_the_bytes_that_would_do(board, tmp_path):
    image, output, free = build("microkernel", board), tmp_path / "out.elf", BOARDS[board].ram + BOARDS[board].ram_size
    ram = [Range(BOARDS[board].ram, free + (2 << 20))]
    refusal = refusal_of(image, tmp_path, options_for(board, ram=ram, spare_ram=[Range(free, free + 4096)]))
    needed = int(re.search(r"takes (\d+) bytes", refusal.reason)[1])
    assert f"{needed - 4096} are missing" in refusal.reason
    assert "--spare-ram" in refusal.remedy
    casehard.harden(image, output, options_for(board, ram=ram, spare_ram=[Range(free, free + needed)]))
    assert_runs_the_same(image, output, board)


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_with_no_ram_above_it_the_main_stack_moves_and_the_report_says_so(board, tmp_path):
    image, output = build("microkernel", board), tmp_path / "out.elf"
    linked = Range(BOARDS[board].ram, BOARDS[board].ram + BOARDS[board].ram_size)
    result = casehard.harden(image, output, options_for(board, ram=[linked]))
    memory = manifest_of(output).memory
    assert linked.covers(memory.shadow)
    assert any(f"the main stack moves to {memory.main_stack}" in text for text in result.assumptions)
    assert_runs_the_same(image, output, board)


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_stacks_that_fill_most_of_ram_leave_no_room_for_their_shadow(board, tmp_path):
    linked = Range(BOARDS[board].ram, BOARDS[board].ram + BOARDS[board].ram_size)
    rules = TaskRules(memory=Range(linked.start, linked.start + linked.size * 3 // 4))
    refusal = refusal_of(build("microkernel", board), tmp_path, options_for(board, ram=[linked], tasks=rules))
    assert int(re.search(r"takes (\d+) bytes", refusal.reason)[1]) > rules.memory.size
    assert "--spare-ram" in refusal.remedy
    assert refusal.setting is None  # there is no more RAM to suggest


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("board", "passes", "reason"),
    [("m3", ("store-hardening", "shadow-stack", "cfi"), "with its vector"), ("rv32", ("cfi",), "old code")],
)
def test_old_code_cannot_stay_under_freertos(tmp_path, board, passes, reason):
    with pytest.raises(casehard.RefusalError, match=reason):
        casehard.harden(build("rtos", board), tmp_path / "out.elf", options_for(board, passes=passes, reclaim=False))
