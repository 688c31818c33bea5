"""Changed outputs, changed hints and other policies, each of which the verifier must reject."""

import json

import pytest

import casehard
from casehard.image.files import load
from casehard.isa.layout import word
from casehard.isa.thumb.assembler import branch
from casehard.isa.thumb.encode import encode
from casehard.runtime.domains.layout import RowHeader
from tests.support import manifest_of, patched, routine_address
from tests.support.domains import first, flip, instructions_of, rejections

pytestmark = pytest.mark.toolchain

HEADER = 4 * len(RowHeader._fields)
NOP = encode("nop.w").code


def in_table(name, offset, bits, blamed):
    def mutation(output):
        start = routine_address(output, f"domain_{name}")
        return flip(output, start + offset, bits), start + blamed

    return mutation


def in_code(name, start, text):
    def mutation(output):
        address = first(output, name, start)
        return {address: encode(text).code}, address

    return mutation


def wider_window(output):
    rows = routine_address(output, "domain_rows")
    end = load(output).number(rows) + 4
    return {end: word(load(output).number(end) + 1)}, rows


def unbounded_sp(output):
    address = first(output, "push_at", "bic")
    return {address: NOP}, address + 4


def past_the_entry_stub(output):
    """Makes a call skip the entry stub, so that the service's own stores are now a task's."""
    call, service = first(output, "logger_task", "bl "), routine_address(output, "service_0")
    return {call: branch(service + 6 - call, 4, "l")}, first(output, "ActivateTask", "str")


def into_a_routine(output):
    call = first(output, "logger_task", "bl ")
    leave = routine_address(output, "domain_leave")
    return {call: branch(leave - call, 4, "l")}, leave


def undispatched_task(output):
    start = min(instructions_of(output, "sensor_task"))
    return {start + 6: NOP}, 4 * (16 + 16 + 2)


def row_of_another_task(output):
    return {min(instructions_of(output, "logger_task")): encode("movw r0, #0").code}, 4 * (16 + 16)


def handler_leaves_mpu_off(output):
    address = max(at for at, text in instructions_of(output, "os_deferred_chain").items() if text.startswith("b "))
    return {address: encode("bx lr").code}, address


def no_boot_stub(output):
    return {4: word(routine_address(output, "firmware_reset") + 1)}, 4


def no_entry_stub(output):
    service = routine_address(output, "service_2")
    return {service + 2: NOP}, service


def writes_the_mpu(name):
    def mutation(output):
        start = first(output, name, "push")
        code = b"".join(
            encode(line).code for line in ("movw r0, #0xed94", "movt r0, #0xe000", "str r1, [r0]", "udf #0")
        )
        return {start: code}, start + 8

    return mutation


def store_behind_a_pointer(output):
    """Plants a store where only snprintf's pointer leads."""
    address = first(output, "__file_str_put", "str")
    return {address: encode("str.w r1, [r0, #0]").code}, address


MUTATIONS = {
    "background writable": ("plant", "mpu", "open-domain", in_table("rows", HEADER + 8, 5 << 24, HEADER + 4)),
    "region twice as large": ("plant", "mpu", "open-domain", in_table("rows", HEADER + 24, 1 << 5, HEADER + 20)),
    "region executable": ("plant", "mpu", "open-domain", in_table("rows", HEADER + 24, 1 << 28, HEADER + 20)),
    "region not replaced": ("plant", "traps", "open-domain", in_table("rows", HEADER + 28, 1, HEADER)),
    "window one byte wider": ("plant", "traps", "open-domain", wider_window),
    "stack top raised": ("plant", "mpu", "open-domain", in_table("steps", 0, 1 << 20, 0)),
    "stack region moved": ("plant", "traps", "open-domain", in_table("steps", 8, 1 << 16, 8)),
    "thread runs as kernel": ("threads", "mpu", "domain-rules", in_table("rows", 24, 3, 0)),
    "thread has another slot": ("threads", "mpu", "domain-rules", in_table("rows", 20, 1 << 12, 0)),
    "privileged store": ("plant", "mpu", "privileged-task", in_code("written", "strt", "str.w r1, [r0, #0]")),
    "privileged store by pointer": ("plant", "mpu", "privileged-task", store_behind_a_pointer),
    "drops to another stack": ("plant", "mpu", "privileged-task", in_code("written", "strt", "msr control, r0")),
    "masks without privilege": ("plant", "traps", "privileged-task", in_code("written", "strt", "msr basepri, r0")),
    "far step of sp": ("plant", "mpu", "privileged-task", in_code("written", "strt", "add sp, sp, #0xc0000000")),
    "unbounded sp": ("plant", "mpu", "privileged-task", unbounded_sp),
    "past the entry stub": ("plant", "mpu", "privileged-task", past_the_entry_stub),
    "into a routine": ("plant", "mpu", "unswitched-domain", into_a_routine),
    "undispatched task": ("plant", "mpu", "unswitched-domain", undispatched_task),
    "row of another task": ("plant", "traps", "unswitched-domain", row_of_another_task),
    "handler leaves the MPU off": ("plant", "mpu", "unswitched-domain", handler_leaves_mpu_off),
    "no boot stub": ("plant", "traps", "unswitched-domain", no_boot_stub),
    "kernel writes the MPU": ("plant", "mpu", "unswitched-domain", writes_the_mpu("main")),
    "no entry stub": ("plant", "mpu", "domain-rules", no_entry_stub),
    "stays privileged": ("plant", "traps", "altered-routine", in_code("__casehard_domain_close", "msr", "nop.w")),
    "unsaved floating point": ("plant", "mpu", "unswitched-domain", in_code("written", "strt", "vmov s16, r0")),
    "unchecked call": ("plant", "mpu", "unchecked-call", in_code("logger_task", "bl ", "blx r3")),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_changed_output(confined, tmp_path, name):
    program, mode, rule, mutation = MUTATIONS[name]
    _, output, policy = confined(program, mode, stripped=program == "threads")
    writes, address = mutation(output)
    assert (rule, address) in rejections(patched(output, tmp_path / "changed.elf", writes), policy)


def test_a_service_number_that_leads_elsewhere(confined, tmp_path):
    _, output, policy = confined("plant", "traps")
    changed = patched(output, tmp_path / "changed.elf", flip(output, routine_address(output, "domain_services"), 4))
    assert ("domain-rules", routine_address(output, "service_0")) in rejections(changed, policy)


def _without_routine(name):
    return lambda hints: hints.update(routines=[entry for entry in hints["routines"] if entry["name"] != name])


@pytest.mark.parametrize(
    ("rule", "change"),
    [
        ("memory-map", lambda hints: hints.update(stack=[0x2000_1000, hints["stack"][1]])),
        ("altered-routine", lambda hints: hints.update(records=[0x2000_8000, 0x2000_8030])),
        ("domain-rules", lambda hints: hints.update(records=None)),
        ("domain-rules", _without_routine("domain_rows")),
        ("domain-rules", _without_routine("service_1")),
        ("altered-routine", _without_routine("domain_close")),
        ("broken-promise", lambda hints: hints.update(never_return=[start for start, _ in hints["functions"]])),
    ],
)
def test_a_changed_hint(confined, tmp_path, rule, change):
    _, output, policy = confined("plant")
    hints = json.loads(manifest_of(output).to_bytes())
    change(hints)
    changed = patched(output, tmp_path / "changed.elf", new_manifest=json.dumps(hints).encode())
    assert rule in {found for found, _ in rejections(changed, policy)}


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ('["readings", "settings"]', '["readings"]', "open-domain"),
        ('mode = "mpu"', 'mode = "traps"', "altered-routine"),
        (', "say", "stop"]', ', "say"]', "altered-routine"),
        ('"GetResource", "ReleaseResource"', '"ReleaseResource", "GetResource"', "domain-rules"),
        ('handler = "logger_task"', 'handler = "os_deferred_chain"', "unswitched-domain"),
        ('"setpoint"', '"set_point"', "domain-rules"),
    ],
)
def test_another_policy(confined, tmp_path, old, new, rule):
    _, output, policy = confined("plant")
    (tmp_path / "other.toml").write_text(policy.read_text().replace(old, new))
    assert rule in {found for found, _ in rejections(output, tmp_path / "other.toml")}


def test_the_kernel_is_never_taken_from_the_image(confined):
    assert rejections(confined("plant").output, None) == {("domain-rules", 0)}


def test_the_scan_finds_a_task_that_writes_the_mpu(confined, tmp_path):
    _, output, policy = confined("plant")
    writes, address = writes_the_mpu("logger_task")(output)
    found = casehard.check([patched(output, tmp_path / "changed.elf", writes)], policy=policy).images[0].findings
    assert ("protection-write", address) in {(finding.rule, finding.address) for finding in found}
