"""The plan by itself, before anything is patched."""

import dataclasses
import pickle

import pytest

from casehard import Options, Range, RefusalError
from casehard.model.options import CFI, SHADOW_STACK
from casehard.passes import driver
from casehard.passes.thumb import labelled_link
from casehard.passes.thumb.steps import ThumbSteps
from casehard.pipelines.attempt import lifted
from casehard.pipelines.common import open_subject, silent
from casehard.planning.plan import InlineChecks, ParallelShadow, PmpPlan, Unconfined
from casehard.planning.planner import make_plan
from casehard.planning.switches import LongJump, TaskSwitch, UncheckedTaskSwitch
from casehard.planning.thumb.mpu_plan import MpuPlan
from corpus import languages
from corpus.boards import BOARDS
from corpus.build import build
from corpus.options import options_for
from tests.support.parts import firmware
from tests.support.programs import functions, link

pytestmark = pytest.mark.toolchain

PART = {"part": "STM32F405RG", "boot_test": False}
FLASH = 0x0800_0000
SETS_UP_THE_MPU = "ldr r1, =0xE000ED94; movs r2, #5; str r2, [r1]"
UNLOCKS_THE_FLASH = "ldr r1, =0x40023C04; ldr r2, =0x45670123; str r2, [r1]"


def opened(image, options):
    """Returns the arguments of `make_plan`."""
    source = open_subject(image, options)
    return lifted(source, source.options, silent), source.options, source.arch


def planned(image, options):
    return make_plan(*opened(image, options))


def riscv_firmware(folder, main):
    """Returns the image, and options for a part with a PMP."""
    board = BOARDS["rv32"]
    start = f"li sp, {board.ram + 0x1_0000}; call main; j ."
    source = f"{functions(start=start, main=f'{main}; ret')}.bss\n.space 64"
    image = link(
        "rv32", source, folder / "in.elf", f"-Ttext={board.flash:#x}", f"-e{board.flash:#x}", f"-Tbss={board.ram:#x}"
    )
    return image, options_for("rv32", boot_test=False)


def test_the_plan_is_frozen_throughout(tmp_path):
    plan = planned(firmware(tmp_path, "nop", FLASH), Options(**PART))
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.isolation = InlineChecks(())
    assert hash(plan) == hash(pickle.loads(pickle.dumps(plan)))  # no list, set or dict anywhere in it has a hash
    assert plan.target.part.name.startswith("STM32F405RG")
    assert isinstance(plan.isolation, MpuPlan)
    assert plan.shadow == ParallelShadow(plan.memory.shadow.start - plan.memory.stack.start)
    assert plan.switches == ()


def test_planning_leaves_the_program_as_it_is(tmp_path):
    """This firmware makes the plan add vectors, fall back to inline checks, and warn of its stack."""
    moves_vectors = "ldr r1, =0xE000ED08; ldr r2, =variable; str r2, [r1]"
    image = firmware(tmp_path, f"sub sp, #400; {moves_vectors}; {SETS_UP_THE_MPU}; add sp, #400", FLASH)
    program, options, arch = opened(image, Options(**PART, stack=256))

    def state():
        nodes = [node for function in program.all_functions() for node in function.nodes]
        return repr(vars(program) | {"functions": None, "handlers": None}), [(node, node.edited) for node in nodes]

    before = state()
    plan = make_plan(program, options, arch)
    assert plan.moves_vectors
    assert "more than --stack" in plan.notes[0]
    assert "sets up the MPU itself" in plan.notes[1]
    assert state() == before


def test_a_heap_that_reaches_the_guard_rules_the_mpu_out():
    image = languages.build("heap.c", "stm32", flags="-O0 -DMARGIN=0x400")
    program, options, arch = opened(image, Options(part="STM32F405RG", spare_ram=[Range(0x1000_0000, 0x1001_0000)]))
    plan = make_plan(program, options, arch)
    assert isinstance(plan.isolation, InlineChecks)
    assert "the guard needs RAM below the stack that is never written" in plan.notes[-1]
    with pytest.raises(RefusalError, match="the guard needs RAM"):
        make_plan(program, dataclasses.replace(options, isolation="mpu"), arch)


@pytest.mark.parametrize(
    ("main", "cause"), [(SETS_UP_THE_MPU, "sets up the MPU itself"), (UNLOCKS_THE_FLASH, "unlocks its flash")]
)
def test_so_does_code_that_the_mpu_would_stop(main, cause, tmp_path):
    plan = planned(firmware(tmp_path, main, FLASH), Options(**PART))
    assert isinstance(plan.isolation, InlineChecks)
    assert cause in plan.notes[-1]


def test_unless_nothing_refers_to_that_code(tmp_path):
    unused = functions(unused=f"push {{r4, lr}}; {SETS_UP_THE_MPU}; bl main; pop {{r4, pc}}; .ltorg")
    program, options, arch = opened(firmware(tmp_path, "nop", FLASH, more=unused), Options(**PART))
    assert [function for function in program.functions.values() if not function.referenced]
    assert isinstance(make_plan(program, options, arch).isolation, MpuPlan)


@pytest.mark.parametrize(("main", "isolation"), [("csrr a0, pmpcfg0", PmpPlan), ("csrw pmpcfg0, a0", InlineChecks)])
def test_firmware_that_writes_the_pmp_rules_it_out(main, isolation, tmp_path):
    assert isinstance(planned(*riscv_firmware(tmp_path, main)).isolation, isolation)


def test_without_store_hardening_nothing_confines_the_stores(tmp_path):
    plan = planned(firmware(tmp_path, SETS_UP_THE_MPU, FLASH), Options(**PART, passes=[SHADOW_STACK]))
    assert (plan.isolation, plan.memory.guard) == (Unconfined("mpu"), None)


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_longjmp_is_a_kind_of_switch(board):
    program, options, arch = opened(build("victim", board).with_name("full.elf"), options_for(board, boot_test=False))
    (switch,) = make_plan(program, options, arch).switches
    assert isinstance(switch, LongJump)
    assert [program.name_of(address) for address in switch.setjmp] == ["setjmp"]


@pytest.mark.parametrize(("board", "passes"), [("m3", ()), ("rv32", (CFI,))])
def test_a_kernels_switch_is_checked_only_with_the_shadow_stack(board, passes):
    program, options, arch = opened(build("microkernel", board), options_for(board, boot_test=False))
    checked = make_plan(program, options, arch)
    assert checked.switch(TaskSwitch) == TaskSwitch(listed=())
    assert checked.memory.tasks
    assert not checked.switch(UncheckedTaskSwitch)
    unchecked = make_plan(program, dataclasses.replace(options, passes=passes), arch)
    assert unchecked.switch(UncheckedTaskSwitch)
    assert unchecked.entry_stubs.addresses
    assert (unchecked.switch(TaskSwitch), unchecked.shadow) == (None, None)


def test_the_passes_run_once_whatever_isolation_and_label_are_rejected(tmp_path, monkeypatch):
    calls_by_pointer = "ldr r0, =callee + 1; ldr r1, =variable; str r0, [r1]; ldr r0, [r1]; blx r0"
    callee = functions(padding="push {lr}; nop; nop; pop {pc}", callee="push {r4, lr}; nop; pop {r4, pc}")
    image = firmware(tmp_path, f"{SETS_UP_THE_MPU}; bl padding; {calls_by_pointer}", FLASH, more=callee)
    patched, labels, patch = [], [], ThumbSteps.patch

    def only_the_first_is_stray(image, layout, pins):
        labels.append(pins.label)
        return len(labels) == 1

    monkeypatch.setattr(ThumbSteps, "patch", lambda steps: (patched.append(steps.plan.isolation), patch(steps)))
    monkeypatch.setattr(labelled_link, "_has_stray_label", only_the_first_is_stray)
    output = driver.rewrite(*opened(image, Options(**PART))).image
    assert [type(isolation) for isolation in patched] == [InlineChecks]
    assert [any(output.occurrences(label.to_bytes(4, "little"))) for label in labels] == [False, True]
