"""The verifier derives the isolation from the image, so each change that weakens it is rejected."""

import json
import random
from dataclasses import replace

import pytest

import casehard
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.model import enclaves
from casehard.model.ranges import Range
from casehard.runtime.enclaves.table import Entry, Window, aligned_entry, table_size
from corpus.enclaves.system import join, link, policy_for
from tests.support import patched
from tests.support.enclaves import boot_of, broken_rules, with_plan, with_table

pytestmark = pytest.mark.toolchain

VICTIM = Range(0x8031_0000, 0x8031_0100)


def opening(number, start, size, config=3):
    return lambda t: with_plan(t, number, pmp=(*t.plans[number].pmp, aligned_entry(Range(start, start + size), config)))


def pointing(number, span, is_writable):
    return lambda t: with_plan(t, number, windows=(*t.plans[number].windows, Window(span, is_writable)))


def with_hints(image, output, number, **changes):
    hints = json.loads(image.section(enclaves.SECTION).data)
    hints["parties"][number] |= changes
    data = json.dumps(hints).encode()
    sections = [replace(s, data=data, size=len(data)) if s.name == enclaves.SECTION else s for s in image.sections]
    output.write_bytes(write_elf(replace(image, sections=tuple(sections))))
    return output


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        (opening(0, VICTIM.start, 4, 1), {"open-enclave"}),
        (opening(3, 0x8020_0000, 8, 1), {"open-enclave"}),
        (opening(0, 0x8012_0000, 8, 1), {"open-enclave"}),
        (opening(1, 0x8030_0000, 8, 1), {"open-enclave"}),
        (opening(1, 0x8030_7FC0, 8), {"open-enclave"}),
        (opening(0, 0x0200_4004, 4), {"open-enclave"}),
        (opening(0, 0x8010_7FE0, 32, 1), {"open-enclave"}),
        (opening(0, 0x8000_0000, 8), {"open-enclave", "unmeasured-code"}),
        (opening(1, VICTIM.start, 8, 5), {"unmeasured-code"}),
        (opening(1, VICTIM.start, 8, 0x83), {"no-monitor"}),
        (pointing(0, VICTIM, False), {"open-enclave"}),
        (pointing(1, Range(0x8012_0000, 0x8012_0004), True), {"open-enclave"}),
        (lambda t: with_plan(t, 3, ram=VICTIM), {"open-enclave"}),
        (lambda t: with_plan(t, 1, flash=Range(0x8012_0000, 0x8012_0100)), {"unmeasured-code"}),
        (lambda t: with_plan(t, 1, entry=0x8000_0000), {"no-monitor"}),
        (lambda t: with_plan(t, 0, starts_at_boot=False), {"no-monitor"}),
        (lambda t: with_plan(t, 1, pmp=(Entry(0, 0), *t.plans[1].pmp[1:])), {"no-monitor"}),
        (lambda t: replace(t, kernel_csrs=VICTIM.start), {"open-enclave"}),
        (lambda t: replace(t, mtimecmp=VICTIM.start), {"open-enclave"}),
    ],
)
def test_a_weakened_table_is_rejected_even_without_the_policy(besieged, tmp_path, change, rules):
    assert broken_rules(with_table(besieged(), tmp_path / "mutant.elf", change)) == rules


@pytest.mark.parametrize(
    "change",
    [
        opening(3, 0x8038_0000, 8, 1),
        opening(0, 0x1000_0000, 8),
        lambda t: with_plan(t, 3, trusts=0b0110),
        lambda t: with_plan(t, 2, accepts=0b1111),
        lambda t: with_plan(t, 1, starts_at_boot=True),
        lambda t: replace(t, slice=1 << 31),
        lambda t: replace(t, mtimecmp=0x0200_4008),
    ],
)
def test_a_table_must_be_what_the_policy_says(besieged, tmp_path, change):
    mutant = with_table(besieged(), tmp_path / "mutant.elf", change)
    assert broken_rules(mutant, besieged().with_name("system.toml")) == {"enclave-rules"}


def test_without_the_policy_buffers_and_devices_are_conditions(besieged):
    def statuses(policy):
        return {verdict.status for verdict in casehard.verify(besieged(), policy=policy).properties}

    assert statuses(None) == {"conditional"}
    assert statuses(besieged().with_name("system.toml")) == {"holds"}


def test_no_byte_from_reset_to_the_monitor_s_end_can_change(besieged, tmp_path):
    image, boot, chance = load(besieged()), boot_of(besieged()), random.Random(2)
    code = range(boot.first_stage.start, boot.measured.end - table_size(len(boot.members)))
    jumps = [span.end - 1 for span in boot.jumps]
    for at in (*jumps, *range(code.start + 18, code.start + 32, 2), *chance.sample(code, 20)):
        mutant = patched(besieged(), tmp_path / "mutant.elf", {at: bytes([image.number(at, 1) ^ 0x10])})
        assert broken_rules(mutant, besieged().with_name("system.toml")), hex(at)


def test_a_damaged_table_never_crashes_the_verifier(besieged, tmp_path):
    boot, chance, rejected = boot_of(besieged()), random.Random(3), 0
    for _ in range(100):
        at = boot.measured.end - 1 - chance.randrange(table_size(len(boot.members)))
        mutant = patched(besieged(), tmp_path / "mutant.elf", {at: chance.randbytes(1)})
        rejected += bool(broken_rules(mutant, besieged().with_name("system.toml")))
    assert rejected > 85


def test_an_enclave_s_hardening_is_derived_again(tmp_path):
    joined = join(link("host", "rv32"), policy_for("rv32", [("overflow", {"harden": True})]), tmp_path)
    image, member, policy = load(joined), boot_of(joined).members[1], tmp_path / "system.toml"
    assert [verdict.status for verdict in casehard.verify(joined, policy=policy).properties] == ["holds"] * 3

    check = next(found for found in json.loads(member.hints.manifest)["routines"] if found["name"] == "check")
    unchecked = patched(joined, tmp_path / "unchecked.elf", {check["address"]: b"\x13\0\0\0"})
    opened = with_table(joined, tmp_path / "opened.elf", pointing(1, member.plan.ram, True))
    assert broken_rules(unchecked) == broken_rules(opened) == {"unhardened-enclave"}

    with_pmp = member.hints.manifest.replace('"confined":0', '"confined":1')
    (finding,) = casehard.verify(with_hints(image, tmp_path / "pmp.elf", 1, manifest=with_pmp)).findings
    assert "does not start as its manifest says" in finding.message
    assert "enclave-rules" in broken_rules(with_hints(image, tmp_path / "silent.elf", 1, manifest=None), policy)


@pytest.mark.parametrize(("number", "name"), [(0, "vault"), (1, "kernel"), (2, "e1"), (1, "e1, e2")])
def test_the_hints_cannot_pass_one_party_off_as_another(besieged, tmp_path, number, name):
    assert broken_rules(with_hints(load(besieged()), tmp_path / "mutant.elf", number, name=name)) == {"no-monitor"}


def test_the_monitor_s_ram_cannot_wrap_around(besieged, tmp_path):
    changes = {boot_of(besieged()).first_stage.start + 16: (0xFFFF_F000).to_bytes(4, "little")}
    assert broken_rules(patched(besieged(), tmp_path / "mutant.elf", changes)) == {"no-monitor"}


def test_an_image_that_has_lost_its_key_is_not_as_the_policy_says(besieged, tmp_path):
    image, key, mutant = load(besieged()), boot_of(besieged()).key, tmp_path / "mutant.elf"
    segments = tuple(segment for segment in image.segments if segment.loaded != key)
    sections = tuple(section for section in image.sections if section.name != ".key")
    mutant.write_bytes(write_elf(replace(image, segments=segments, sections=sections)))
    assert broken_rules(mutant, besieged().with_name("system.toml")) == {"enclave-rules"}
    assert "the part holds a secret key at 0x80107fe0" in casehard.verify(mutant).assumptions


def test_the_kernel_s_csrs_are_no_condition_where_they_touch_its_ram(tmp_path):
    policy = policy_for("rv32", [("vault", {})]).replace("0x80300000:32K", "0x801f8000:32K")
    joined = join(link("sleeper", "rv32"), policy.replace('devices = ["0x02000000:4"]', ""), tmp_path)
    assert {verdict.status for verdict in casehard.verify(joined).properties} == {"holds"}


def test_a_plain_image_has_no_enclaves(tmp_path):
    (tmp_path / "gate.toml").write_text('version = 1\n[require]\nenclave-isolation = "conditional"\n')
    assert broken_rules(link("hostile", "rv32"), tmp_path / "gate.toml") == {"no-monitor"}
