"""The routines, the verifier and the manual open the same system registers, and the routines avoid Arm's errata."""

from pathlib import Path

import pytest

import casehard
from casehard.image.files import load
from casehard.isa.thumb import mpu, system
from casehard.isa.thumb.decode import decode
from casehard.model.ranges import Range, common, merged
from casehard.planning.thumb.mpu_plan import plan_mpu
from tests.support import patched
from tests.support.parts import firmware, hardened

ROOT = Path(__file__).parents[3]
VTOR, ITNS, SAU, FPCAR, FLASH_PATCH, TRACE_BUFFER = (
    0xE000ED08,
    0xE000E380,
    0xE000EDD0,
    0xE000EF38,
    0xE0002000,
    0xE0043000,
)
CLOSED = [ITNS, SAU, FPCAR, FLASH_PATCH, TRACE_BUFFER, 0xE002_E100]


def test_the_manual_lists_each_open_register_with_its_reason():
    section = (ROOT / "docs/store-hardening.md").read_text().partition("### The open registers")[2]
    rows = [line for line in section.splitlines() if "| `0x" in line]
    assert rows == [f"| {row.name} | `{row.span}` | {row.open_to} | {row.reason} |" for row in system.ALLOW_LIST]


def test_no_two_rows_overlap_and_none_holds_a_protected_register():
    spans = [row.span for row in system.ALLOW_LIST]
    assert sum(span.size for span in merged(spans)) == sum(span.size for span in spans)
    assert not common(spans, merged([system.MPU_REGISTERS, *(Range(at, at + 4) for at in (VTOR, *CLOSED))]))


def storing_to(addresses):
    return "; ".join(f"ldr r1, ={address}; str r0, [r1]" for address in addresses)


@pytest.mark.toolchain
@pytest.mark.parametrize("isolation", ["mpu", "checks"])
def test_a_fixed_store_hardens_and_verifies_only_if_the_register_is_listed(isolation, tmp_path):
    listed = firmware(tmp_path, storing_to(row.span.start for row in system.ALLOW_LIST))
    output, result = hardened(listed, isolation=isolation, boot_test=False)
    assert result.verification.passed

    [literal] = load(output).occurrences((0xE000_EF3C).to_bytes(4, "little"))
    for address in (ITNS, FPCAR, system.INTERRUPT_ENABLES.start + 4):
        edited = patched(output, tmp_path / "edited.elf", {literal: address.to_bytes(4, "little")})
        assert {finding.rule for finding in casehard.verify(edited).findings} == {"unconfined-store"}
    with pytest.raises(casehard.RefusalError, match="protected system register 0xe000e380"):
        hardened(firmware(tmp_path, storing_to([ITNS])), isolation=isolation, boot_test=False)


@pytest.mark.parametrize("arch", ["armv7em", "armv8m"])
def test_the_shadow_is_normal_memory_that_no_cache_holds(arch):
    ram, guard, shadow = (
        Range(0x2000_0000, 0x2001_0000),
        Range(0x2000_4000, 0x2000_4400),
        Range(0x2000_8000, 0x2000_C000),
    )
    plan = plan_mpu(arch, [ram], guard, shadow, bit_band=False)
    decode_region = mpu.decode_v8 if plan.is_v8 else mpu.decode_v7
    [settings] = [row[1] for row in plan.regions if decode_region(*row).permission is mpu.Permission.PRIVILEGED]
    if plan.is_v8:
        assert dict(plan.writes())[system.MPU_MAIR0] >> 8 * (settings >> 1 & 7) & 0xFF == 0x44
    else:
        assert (settings >> 19 & 7, settings >> 16 & 3) == (1, 0)  # TEX, and C with B


def test_a_barrier_comes_before_each_return_from_an_exception(tmp_path):
    output = tmp_path / "out.elf"
    options = casehard.Options(isolation="mpu", ram=[Range(0x2000_0000, 0x2010_0000)], boot_test=False)
    casehard.harden(ROOT / "tests/released/0.1/originals/kernel-m4f.elf", output, options)
    image, before_returns = load(output), []
    for symbol in image.symbols:
        if symbol.name in ("__casehard_leave", "__casehard_filter"):
            code = image.read(symbol.value & ~1, symbol.size)
            before_returns += [decode(code[at - 4 : at]) for at in range(4, len(code), 2) if code[at : at + 2] == b"pG"]
    names = [found.name if found else "" for found in before_returns]
    assert (names.count("dsb"), len(names)) == (3, 4)  # the fourth `bx lr` ends the subroutine `claim`
