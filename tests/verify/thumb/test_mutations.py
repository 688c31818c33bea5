"""Undo one thing in a hardened image: `verify` must exit with 1 and name the address."""

import random
from dataclasses import replace

import pytest

import casehard
from casehard import Range
from casehard.isa.layout import word
from casehard.isa.thumb import system
from casehard.isa.thumb.encode import encode, render
from casehard.isa.thumb.registers import LR, NAMES, PC, SP
from casehard.runtime.thumb import CHECKS
from tests.support import patched, routine_address
from tests.verify.thumb.support import Subject

pytestmark = pytest.mark.toolchain

NOP = encode("nop.w").code


@pytest.fixture(params=[("m4f", "gcc", "-O2"), ("m33", "clang", "-Oz")], ids=" ".join, scope="module")
def subject(request, hardened, tmp_path_factory):
    return Subject(hardened("victim", *request.param)[1], tmp_path_factory.mktemp("mutants"))


def _is_shadow_load(instruction):
    return instruction.name == "ldr" and instruction.n == LR and instruction.access.registers in ((PC,), (LR,))


def test_a_store_made_privileged_again(subject):
    for address in subject.some(
        lambda instruction: instruction.name in ("strt", "strbt", "strht") and instruction.n != SP
    ):
        privileged = encode(render(subject.code[address]).replace("t ", ".w ", 1))
        assert ("unconfined-store", address) in subject.findings({address: privileged.code})


def test_an_exclusive_store_without_its_probe(subject):
    for address in subject.some(lambda instruction: instruction.name == "strex"):
        assert ("unconfined-store", address) in subject.findings({address - 4: NOP})


def test_a_call_that_skips_the_label_check(subject):
    checks = {routine.address: CHECKS[routine.name] for routine in subject.manifest.routines if routine.name in CHECKS}
    sites = [at for at, call in subject.code.items() if call.name in ("b", "bl") and at + call.imm in checks]
    assert len(sites) > 5
    for address in sites[:: len(sites) // 6]:
        call = subject.code[address]
        direct = encode(f"{'blx' if call.name == 'bl' else 'bx'} {NAMES[checks[address + call.imm]]}")
        assert ("unchecked-call", address) in subject.findings({address: direct.code + encode("nop").code})


def test_any_change_to_a_trusted_routine(subject):
    spans = {symbol.name.removeprefix("__casehard_"): symbol for symbol in subject.image.symbols if symbol.type == 2}
    routines = [spans[routine.name] for routine in subject.manifest.routines if routine.name in spans]
    assert {"__casehard_enter", "__casehard_resume", "__casehard_filter"} <= {symbol.name for symbol in routines}
    generator = random.Random(5)
    for symbol in routines:
        address = symbol.value - 1 + 2 * generator.randrange(symbol.size // 2)
        flipped = (subject.image.number(address, 2) ^ 1 << generator.randrange(16)).to_bytes(2, "little")
        assert ("altered-routine", address) in subject.findings({address: flipped})


def test_a_missing_shadow_store(subject):
    for address in subject.shadow_stores(8):
        assert {rule for rule, _ in subject.findings({address: NOP})} == {"unprotected-return"}
        spill = max(at for at in subject.code if at < address - 4)
        findings = casehard.verify(subject.folder / "mutant.elf").findings
        assert any(f"spilled at {spill:#010x}" in finding.message for finding in findings)


def test_a_shadow_store_of_another_register(subject):
    for address in subject.shadow_stores(3):
        other = encode(render(subject.code[address], t=11))
        assert ("shadow-misuse", address) in subject.findings({address: other.code})


def test_a_return_address_loaded_from_the_stack(subject):
    for address in subject.some(lambda instruction: _is_shadow_load(instruction) and instruction.writes >> PC & 1):
        from_stack = encode(render(subject.code[address], n=SP))
        assert ("unprotected-return", address) in subject.findings({address: from_stack.code})


def test_sp_taken_from_a_register(subject):
    for address in subject.some(lambda instruction: render(instruction).startswith("mov sp, ")):
        assert ("untrusted-sp", address) in subject.findings({address: encode("mov sp, r11").code})


def test_each_mpu_setting(subject):
    is_v8, rows = subject.manifest.arch == "armv8m", list(subject.boot_rows())
    control = next(row for row, register, _ in rows if register == system.MPU_CTRL)
    for value in (0, 0b101):
        assert ("mpu-settings", control) in subject.findings({control + 4: word(value)})
    regions = [
        (row, rows[number - 1][2], value)
        for number, (row, register, value) in enumerate(rows)
        if register == system.MPU_RASR
    ]
    for row, base, attributes in regions:
        executable = {row - 4: word(base & ~1)} if is_v8 else {row + 4: word(attributes & ~(1 << 28))}
        opened = {row - 4: word(base & ~6 | 2)} if is_v8 else {row + 4: word(attributes & ~(7 << 24) | 3 << 24)}
        is_open = (base >> 1 & 3 == 1) if is_v8 else attributes >> 24 & 7 == 3
        assert row in {address for _, address in subject.findings(executable if is_open else opened)}


def test_a_vector_that_skips_the_dispatcher(subject):
    table = subject.manifest.vectors.start
    function = subject.manifest.pins[0]
    for number, rule in ((14, "undispatched-handler"), (3, "unfiltered-fault"), (1, "mpu-settings")):
        assert (rule, table + 4 * number) in subject.findings({table + 4 * number: word(function + 1)})
    assert ("memory-map", table + 4 * 15) in subject.findings({table + 4 * 15: word(0x2000_0001)})


def test_a_stray_label(subject):
    label = next(routine.parameters["label"] for routine in subject.manifest.routines if routine.name in CHECKS)
    in_data = next(section.load_address for section in subject.image.sections if section.name == ".data")
    for address in (*subject.some(lambda instruction: instruction.size == 4, count=3), in_data + 4):
        assert ("stray-label", address) in subject.findings({address: word(label)})


def test_a_setjmp_row_that_names_another_place(subject):
    row = routine_address(subject.path, "resume_table")
    assert ("setjmp-token", row) in subject.findings({row: word(subject.manifest.pins[0] + 1)})


def test_an_unknown_instruction(subject):
    for address in subject.some(lambda instruction: instruction.name == "strt", count=2):
        assert ("unknown-code", address) in subject.findings({address: bytes.fromhex("00ee1030")})


def test_a_manifest_that_lies(subject):
    manifest, memory = subject.manifest, subject.manifest.memory
    for lie in (
        replace(manifest, routines=()),
        replace(manifest, pins=manifest.pins[1:]),
        replace(manifest, arch="armv7m" if manifest.arch == "armv8m" else "armv8m"),
        replace(manifest, memory=replace(memory, shadow=memory.shadow.shifted(-0x4_0000))),
        replace(manifest, memory=replace(memory, guard=None)),
        replace(manifest, memory=replace(memory, records=None)),
        replace(manifest, memory=replace(memory, records=Range(memory.records.start, memory.records.start + 4))),
        replace(manifest, vectors=manifest.vectors.shifted(128)),
        replace(manifest, vectors=Range(manifest.vectors.start, manifest.vectors.start + 16)),
    ):
        assert subject.findings(manifest=lie)


def test_the_hints_about_functions_are_not_needed(subject):
    bare = patched(
        subject.path, subject.folder / "bare.elf", new_manifest=replace(subject.manifest, functions=()).to_bytes()
    )
    assert casehard.verify(bare).passed
