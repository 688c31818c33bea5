"""Bad policies are refused with their line, and firmware that could not run with the address."""

import re

import pytest

import casehard
from casehard.image.files import load
from corpus.domains.build import build
from corpus.domains.policy import policy_text
from tests.support.domains import refusal

pytestmark = pytest.mark.toolchain

MANY = ", ".join(f'"{0x2000_4000 + 0x100 * number:#x}:64"' for number in range(4))


@pytest.mark.parametrize(
    ("program", "old", "new", "line", "problem"),
    [
        (
            "plant",
            '"log_line", ',
            '"log_line", "setpoint", ',
            "log =",
            r"memory.log\[2\]: .* overlaps the domain settings",
        ),
        ("plant", '["setpoint"]', '["os_state"]', "settings =", "overlaps the kernel's state"),
        ("plant", '["setpoint"]', '["0x200fff00:16"]', "settings =", "overlaps the main stack"),
        ("plant", '"calibration"]', f'"calibration", {MANY}]', "sensor =", "need 9 MPU regions, and the core has 8"),
        ("plant", 'mode = "mpu"', "regions = 16", "regions =", "a Cortex-M3 has 8"),
        ("plant", 'mode = "mpu"', "regions = 4", "regions =", "8, 12 or 16"),
        ("plant", '"samples"', '"sampels"', "readings =", "no variable of the image; did you mean 'samples'"),
        ("plant", '"say"', '"speak"', "services =", "'speak' is no function of the image"),
        ("plant", '"say"', "0x1002", "services =", "no function that the firmware calls starts at 0x00001002"),
        ("plant", '"say"', '"stop"', "services =", "listed already"),
        ("plant", '["log"]', '["logs"]', "logger =", "'logs' is no domain.*did you mean 'log'"),
        ("plant", '["setpoint"]', '["0x100:16"]', "settings =", "holds code"),
        ("plant", '["setpoint"]', '["0xe000ed90:16"]', "settings =", "system registers that no task may write"),
        ("plant", '["setpoint"]', '["0x22000000:32"]', "settings =", "bit-band alias"),
        (
            "plant",
            '"]\nlog = [',
            '", "0x42000040:4"]\nlog = ["0x40000000:4", ',
            "settings =",
            "alias of the domain log",
        ),
        ("plant", '["setpoint"]', '["0x21000000:32"]', "settings =", "neither in RAM"),
        ("plant", '"logger_task"', '"main"', "logger =", "no vector leads to"),
        ("plant", '"logger_task"', '"unexpected"', "logger =", "faults and SVC are the kernel's"),
        ("plant", '"logger_task"', '"sensor_task"', "logger =", "handler of sensor too"),
        (
            "plant",
            'handler = "logger_task"',
            'entry = "main"',
            "logger =",
            "either a handler, or an entry and its stack",
        ),
        ("plant", "[harden]", '[harden]\npasses = ["cfi"]', "[domains]", "needs the pass domains"),
        ("plant", "[harden]", "[tasks]\nat-boot = 2\n[harden]", "[domains]", r"cannot be combined with \[tasks\]"),
        ("threads", '"visitor_stack"', '"consumer_stack"', "visitor =", "overlaps the stack of consumer"),
        ("threads", '"visitor_stack"', '"0x20040000:256"', "visitor =", "too small"),
        ("threads", "\nidle =", "\n# idle =", "[domains.tasks]", "prvIdleTask.* is missing"),
    ],
)
def test_a_bad_policy_is_refused_with_its_line(tmp_path, program, old, new, line, problem):
    text = policy_text(program).replace(old, new)
    number = next(number for number, found in enumerate(text.split("\n"), 1) if found.startswith(line))
    status, message = refusal(tmp_path, build(program), text)
    assert status == 2
    assert re.search(rf"policy\.toml:{number}: domains.*{problem}", message), message


def test_a_stripped_image_takes_no_names(tmp_path):
    status, message = refusal(tmp_path, build("plant").with_name("stripped.elf"), policy_text("plant"))
    assert (status, message.endswith("it has no symbols, so give its range")) == (2, True)


@pytest.mark.parametrize(
    ("words", "status", "problem"),
    [
        (["--pass", "domains", "--pass", "shadow-stack"], 2, "cannot be combined with shadow-stack"),
        (["--isolation", "checks"], 2, "cannot be combined with the isolation checks"),
        (["--arch", "armv6m"], 3, "is for ARMv7-M and ARMv8-M Mainline"),
        (["--stack", "400"], 3, "too small for the kernel's headroom"),
    ],
)
def test_options_that_do_not_go_with_it(tmp_path, words, status, problem):
    found, message = refusal(tmp_path, build("plant"), policy_text("plant"), *words)
    assert (found, problem in message) == (status, True), message


def test_the_pass_needs_its_table(tmp_path):
    with pytest.raises(casehard.InputError, match=r"needs a policy with \[domains\]"):
        casehard.harden(build("plant"), tmp_path / "out.elf", casehard.Options(passes=["domains"]))


@pytest.mark.parametrize(
    ("case", "mode", "problem"),
    [
        ("mpu", "mpu", "the firmware sets up the MPU itself"),
        ("systick", "mpu", "in only_task, a task would write the system register 0xe000e010"),
        ("psp", "mpu", "in move_process_stack, a task would use a special register"),
        ("primask", "traps", "in only_task, a task would use a special register"),
        ("faultmask", "inline-traps", "a service sets FAULTMASK"),
        ("ip", "mpu", "a caller of service keeps a value in ip"),
        ("pending", "traps", "in only_task, a task would read the system register 0xe000e"),
    ],
)
def test_a_task_that_could_not_run(tmp_path, case, mode, problem):
    status, message = refusal(tmp_path, build("unfit", flags=f"-O2 -DCASE_{case}"), policy_text("unfit", mode))
    assert (status, problem in message) == (3, True), message


@pytest.mark.parametrize(
    ("flags", "memory", "problem"),
    [
        ("-O2", "{:#x}:4", "makes an exclusive store to 0x2"),
        ("-O2 -DCASE_faultmask", "{:#x}:33", "would lock the core up"),
    ],
)
def test_a_task_that_the_exact_check_could_not_serve(tmp_path, flags, memory, problem):
    image = build("unfit", flags=flags)
    counts = memory.format(load(image).variable("counts").start)
    status, message = refusal(
        tmp_path, image, policy_text("unfit").replace('counts = ["counts"]', f'counts = ["{counts}"]')
    )
    assert (status, problem in message) == (3, True), message


def test_a_copy_of_a_service_has_no_entry_stub(tmp_path):
    status, message = refusal(tmp_path, build("unfit", flags="-O2 -DCASE_copy"), policy_text("unfit"))
    assert (status, "services[1]: a task calls service.constprop.0" in message) == (2, True), message
