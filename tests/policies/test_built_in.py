"""Each built-in policy passes one image and fails another."""

from dataclasses import replace

import pytest

import casehard
from casehard.image.files import load
from corpus.boards import BOARDS
from corpus.build import build
from tests.support import casehard_command, in_matrix, manifest_of, patched, routine_address
from tests.support.programs import convert, cortex_m, functions, link

CALLS = "push {r4, lr}; %s; pop {r4, pc}"
MPU_OFF = "ldr r1, =0xE000ED94; movs r0, #0; str r0, [r1]"
KERNEL = {
    "kernel_call": CALLS % "svc 0; bl kernel_lock",
    "kernel_lock": "cpsid i; bx lr",
    "kernel_trap": "mrs r0, primask; bx lr",
}
TRUSTED = '[trusted]\nfunctions = ["kernel_*"]\nentries = ["kernel_call"]'


def findings(image, policy):
    result = casehard.check(image, policy)
    assert result.images[0].error is None
    assert result.passed == (not any(finding.fails for finding in result.images[0].findings))
    return [(finding.rule, finding.function) for finding in result.images[0].findings]


def harden(image):
    casehard.harden(image, image.with_name("hardened.elf"), casehard.Options(boot_test=False))  # not meant to run
    return image.with_name("hardened.elf")


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "stm32"])
def test_hardened_fails_an_original_and_passes_its_output(hardened, board):
    original, output = hardened("idioms", board)
    assert casehard_command("check", original, "--policy", "hardened").exit_code == 1
    assert casehard_command("check", output, "--policy", "hardened").exit_code == 0


@pytest.mark.toolchain
def test_hardened_takes_an_open_mirror_for_ram_only_if_the_policy_has_the_part(hardened):
    original, output = hardened("idioms", "m33")
    plain = casehard.load_policy("hardened")
    with_part = replace(plain, options=replace(plain.options, facts=BOARDS["m33"].part))
    assert [casehard.check(image, with_part).passed for image in (original, output)] == [False, True]
    assert not casehard.check(output, plain).passed


def test_one_pass_meets_a_conditional_requirement_and_no_more(sample, policy):
    output = sample.with_name("out.elf")
    casehard.harden(sample, output, casehard.Options(passes=["cfi"]))
    assert findings(output, policy('[require]\nforward-cfi = "conditional"')) == []
    assert not casehard.check(output, policy('[require]\nforward-cfi = "holds"')).passed
    assert not casehard.check(output, "hardened").passed
    assert casehard_command("verify", output, "--policy", "hardened").exit_code == 1


def test_check_takes_no_memory_map_from_the_manifest(sample, policy):
    ram, mirror = casehard.Range(0x2000_0000, 0x2002_0000), casehard.Range(0x3000_0000, 0x3002_0000)
    output = sample.with_name("out.elf")
    casehard.harden(sample, output, casehard.Options(ram=[ram, mirror], isolation="mpu"))
    assert casehard.verify(output).passed
    assert {rule for rule, _ in findings(output, "hardened")} == {"mpu-settings"}
    assert not casehard.verify(output, casehard.Options(ram=[ram])).passed
    assert findings(output, policy(f'extends = "hardened"\n[target]\nram = ["{ram}", "{mirror}"]')) == []


def test_a_wrong_map_in_the_manifest_changes_nothing(sample):
    output = harden(sample)
    hints = manifest_of(output)
    wrong = replace(hints, memory=replace(hints.memory, flash=(), ram=()), claims={})
    result = casehard.check(patched(output, sample.with_name("wrong.elf"), new_manifest=wrong.to_bytes()), "hardened")
    assert result.passed
    assert "from the image's bytes" in result.images[0].assumptions[1]


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("bl kernel_call", []),
        ("msr basepri, r0; msr basepri_max, r0; msr apsr_nzcvq, r0; mrs r0, control", []),
        ("mrs r0, control; orr r0, r0, #4; msr control, r0", []),  # which hardening guards
        ("cpsid i", [("privileged-write", "main")]),
        ("msr primask, r0", [("privileged-write", "main")]),
        ("bl kernel_lock", [("trusted-entry", "main")]),
        ("ldr r0, =kernel_lock; str r0, [r1]; ldr r3, [r2]; blx r3", [("trusted-entry", "kernel_lock")]),
    ],
)
def test_kage(tmp_path, policy, body, expected):
    image = harden(cortex_m(tmp_path / "image.elf", main=CALLS % f"bl kernel_call; {body}", **KERNEL))
    assert findings(image, policy(f'extends = "kage"\n{TRUSTED}')) == expected


@pytest.mark.toolchain
def test_kage_alone_trusts_nothing(tmp_path, hardened):
    image = cortex_m(tmp_path / "image.elf", main=CALLS % "bl kernel_call", **KERNEL)
    assert findings(harden(image), "kage") == [("privileged-write", "kernel_lock")]
    assert ("no-manifest", "") in findings(image, "kage")
    assert findings(hardened("coremark", "m3")[1], "kage") == []


@pytest.mark.toolchain
@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ldr r1, =0x20000000; str r0, [r1]; str r0, [sp]; strt r0, [r2]", None),
        (MPU_OFF, "protection-write"),
        ("movw r1, #0xED00; movt r1, #0xE000; strd r2, r3, [r1, #0x9c]", "protection-write"),
        ("cpsid f", "protection-write"),
        ("str r0, [r1]", "unproven-store"),
        ("svc 7", "system-call"),
        ("mcr p0, 0, r0, c0, c0, 0; svc 7", "system-call"),  # behind what the lifter does not know
    ],
)
def test_safer_sloth(tmp_path, policy, body, expected, stripped):
    kernel = KERNEL | {"kernel_trap": f"{MPU_OFF}; str r0, [r2]; bx lr"}
    image = cortex_m(tmp_path / "image.elf", main=CALLS % f"{body}; bl kernel_call", **kernel)
    trusted, name = TRUSTED, "main"
    if stripped:
        start = next(symbol.value - 1 for symbol in load(image).symbols if symbol.name == "kernel_call")
        trusted, name = f'[trusted]\nranges = ["{start:#x}:64"]', "function_08000048"
        image = convert(image, "stripped", tmp_path / "bare.elf")
    found = findings(image, policy(f'extends = "safer-sloth"\n{trusted}'))
    assert [rule for rule, _ in found] == ([expected] if expected else [])
    assert all(function == name for _, function in found) or "mcr" in body


@pytest.mark.toolchain
def test_safer_sloth_passes_hardened_stores(hardened):
    original, output = hardened("coremark", "m3")
    assert {rule for rule, _ in findings(original, "safer-sloth")} == {"unproven-store"}
    assert findings(output, "safer-sloth") == []


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("arch", "body", "expected"),
    [
        ("rv32", "sw a0, 0(a1); csrr a0, pmpcfg0", []),
        ("rv32", "csrw pmpaddr0, a0", ["protection-write"]),
        ("rv64", "ecall", ["system-call"]),
        ("arm", "mcr p15, 0, r0, c1, c0, 0", ["not-analysed", "protection-write"]),
        ("aarch64", "hvc 0", ["not-analysed", "system-call"]),
    ],
)
def test_safer_sloth_on_other_cores(tmp_path, policy, arch, body, expected):
    source = functions(task=body, kernel_call="csrw pmpcfg0, a0; ecall" if "rv" in arch else "svc 0")
    found = findings(link(arch, source, tmp_path / "image.elf"), policy(f'extends = "safer-sloth"\n{TRUSTED}'))
    assert [rule for rule, _ in found] == expected


@pytest.mark.toolchain
def test_a_far_call_into_trusted_code_is_seen(tmp_path, policy):
    image = link(
        "rv32",
        functions(task="call kernel_call; call kernel_lock", kernel_call="ret", kernel_lock="ret"),
        tmp_path / "a.elf",
    )
    found = findings(image, policy(f'[rules]\ntrusted-entry = "warning"\n{TRUSTED}'))
    assert found == [("trusted-entry", "task")]


@pytest.mark.toolchain
def test_what_cannot_be_scanned_is_no_pass(tmp_path, policy):
    image = convert(
        cortex_m(tmp_path / "a.elf", main=CALLS % ".inst.w 0xffffffff; svc 0"), "stripped", tmp_path / "b.elf"
    )
    assert "not-analysed" in {rule for rule, _ in findings(image, "safer-sloth")}
    assert ("not-analysed", "") in findings(image, policy('extends = "safer-sloth"\n[trusted]\nsections = [".text"]'))


def test_an_altered_routine_is_not_trusted(sample):
    output = harden(sample)
    altered = patched(output, sample.with_name("altered.elf"), {routine_address(output, "boot"): b"\x00\xdf"})
    assert "not-analysed" in {rule for rule, _ in findings(altered, "safer-sloth")}


@pytest.mark.toolchain
def test_a_mistyped_trusted_name_fails(tmp_path, policy):
    image = harden(cortex_m(tmp_path / "image.elf", main="bx lr", kernel_idle="bx lr"))
    (finding,) = (
        casehard.check(image, policy('extends = "kage"\n[trusted]\nfunctions = ["kernel_idel"]')).images[0].findings
    )
    assert (finding.rule, finding.fails) == ("unmatched-name", True)
    assert "did you mean 'kernel_idle'" in finding.message


@pytest.mark.toolchain
def test_audit_reports_what_an_image_offers(tmp_path):
    image = cortex_m(tmp_path / "image.elf", main=f"{MPU_OFF}; cpsie i; str r0, [r2]; bx lr")
    result = casehard.check(image, "audit")
    expected = ["missing-canary", "protection-write", "privileged-instruction", "unproven-store"]
    assert (result.passed, [finding.rule for finding in result.images[0].findings]) == (True, expected)
    assert result.images[0].summary == casehard.gadgets(image).summary


@pytest.mark.toolchain
def test_audit_fails_writable_code(tmp_path):
    assert findings(build("unsupported-ram_function", "stm32"), "audit")[0] == ("writable-code", "")
    assert casehard_command("check", "/usr/lib/u-boot/qemu_arm64/uboot.elf", "--policy", "audit").exit_code == 1
    assert not casehard.check(link("rv32", "ret", tmp_path / "open.elf", "-N"), "audit").passed
    assert casehard.check([link("rv32", "ret", tmp_path / "closed.elf"), build("drivers", "stm32")], "audit").passed


@pytest.mark.toolchain
def test_audit_warns_of_a_loop_over_the_mpu(tmp_path):
    loop = "ldr r1, =0xE000ED9C; 1: str r0, [r1], #4; subs r2, #1; bne 1b; bx lr"
    assert ("protection-write", "main") in findings(cortex_m(tmp_path / "image.elf", main=loop), "audit")


@pytest.mark.toolchain
def test_a_canary_routine_that_nothing_calls_is_no_canary(tmp_path):
    assert _presence(cortex_m(tmp_path / "a.elf", main="bx lr", __stack_chk_fail="b ."))["stack-canary"] == "absent"


def _presence(image):
    return {found.name: found.presence for found in casehard.check(image, "audit").images[0].mitigations}


@pytest.mark.toolchain
@pytest.mark.parametrize(("compiler", "level"), [in_matrix("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-Oz")])
@pytest.mark.parametrize(("flag", "expected"), [("", "absent"), (" -fstack-protector-strong", "present")])
def test_audit_finds_canaries_without_symbols_or_messages(tmp_path, compiler, level, flag, expected):
    image = tmp_path / "silent.elf"
    image.write_bytes(build("idioms", "stm32", compiler, level + flag).read_bytes().replace(b"smashing", b"--------"))
    assert _presence(image)["stack-canary"] == expected


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("arch", "source", "bti", "pac"),
    [
        ("aarch64", "bti c; ret", "present", "absent"),
        ("aarch64", "paciasp; retaa", "absent", "present"),
        ("armv8m", "pacbti r12, lr, sp; bx lr", "present", "present"),
        ("armv8m", "bx lr", "absent", "absent"),
        ("rv32", "ret", "not-available", "not-available"),
    ],
)
def test_audit_finds_bti_and_pac(tmp_path, arch, source, bti, pac):
    found = _presence(link(arch, source, tmp_path / "image.elf"))
    assert (found["bti"], found["pac"]) == (bti, pac)
