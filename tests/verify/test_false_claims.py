"""Edits of hardened images that release 0.1 passed, although each lets an attacker in."""

from dataclasses import replace
from pathlib import Path

import pytest

import casehard
from casehard.image.files import load
from casehard.isa.layout import word
from casehard.isa.thumb.armv6m_assembler import Armv6mBlock
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.items import parse
from casehard.model.manifest import Routine
from casehard.model.ranges import Range
from casehard.runtime import riscv, thumb
from casehard.verify.thumb.checked_pointers import CheckedPointers, Pointer
from tests.support import manifest_of, patched, routine_address

STORED = Path(__file__).parents[1] / "released" / "0.1"
ARGUMENT = {"pointer": 0, "size": 4, "size_from": 0, "count": 0}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """Returns a function that hardens one of the stored originals."""
    folder = tmp_path_factory.mktemp("claims")

    def hardened(name, policy=None):
        if not (path := folder / f"{name}-{bool(policy)}.elf").exists():
            options = casehard.Options(boot_test=False)
            casehard.harden(STORED / "originals" / f"{name}.elf", path, options, policy=policy)
        return path

    return hardened


def findings(path, writes=(), manifest=None, **more):
    changed = patched(path, path.with_suffix(".changed"), writes, manifest and manifest.to_bytes())
    return {(finding.rule, finding.address) for finding in casehard.verify(changed, **more).findings}


def with_snippet(path, snippet, **more):
    """Puts the snippet over the largest function. Returns the findings in it, and the address of `bad`."""
    manifest = manifest_of(path)
    memory, start = manifest.memory, max(manifest.functions, key=lambda span: span.size).start
    snippet = snippet.replace("STACK", str(memory.stack.start)).replace("RAM", str(memory.ram[0].start))
    block = (Armv6mBlock if manifest.arch == "armv6m" else Block)(parse(snippet.replace(";", "\n")), start % 4)
    code, bad = block.encode(start, {}), next(at for label, at in block.labels.items() if "bad" in str(label))
    return {found for found in findings(path, {start: code}, **more) if 0 <= found[1] - start < len(code)}, start + bad


CALLER = "ldr r2, =RAM; bl leaf; bad:; str r0, [r2]; udf #255; leaf:"


def test_a_leaf_that_changes_lr_may_change_any_register(output):
    leaf = "mov r3, lr; ldr r0, =rest+1; mov lr, r0; bx lr; rest:; mov r2, r1; bx r3"
    found, bad = with_snippet(output("bare-m0"), f"{CALLER}; {leaf}")
    assert found == {("unconfined-store", bad)}
    assert with_snippet(output("bare-m0"), f"{CALLER}; mov r3, lr; bx lr")[0] == set()


@pytest.mark.parametrize("write", ["msr msp, r3", "mov sp, r3"])
def test_a_write_to_sp_cancels_its_comparison(output, write):
    lowered = f"ldr r2, =STACK; mov r3, sp; subs r3, r3, #128; cmp sp, r2; {write}; blo out"
    found, bad = with_snippet(output("bare-m0"), f"{lowered}; bad:; bl out; out:; udf #255")
    assert found == {("stack-guard", bad)}


def test_a_check_of_sp_is_none_of_the_register_that_it_came_from():
    """sp drops the two low bits, so a store through that register could end three bytes further."""
    checked = CheckedPointers({Pointer(0): [Range(0, 4)]})
    for destination, expected in (("r1", {Pointer(0), Pointer(1)}), ("sp", {Pointer(0)})):
        after = checked.after(encode(f"mov {destination}, r0"), [None] * 16)
        assert (after.writable.keys(), len(after.sums)) == (expected, len(expected) - 1)


def test_a_table_jump_leaves_nothing_known_of_pc(output):
    jump = "cmp r0, #0; bhi out; add pc, pc, r0; udf #255"
    back = "ldr r1, =-(HERE); mov r2, sp; add r2, r2, r1; add r2, r2, pc; bad:; mov sp, r2; out:; udf #255"
    start = max(manifest_of(output("bare-m0")).functions, key=lambda span: span.size).start
    found, bad = with_snippet(output("bare-m0"), f"{jump}; {back}".replace("(HERE)", str(start + 8)))
    assert found == {("untrusted-sp", bad)}


@pytest.mark.parametrize("name", ["bare-m33", "bare-m3"])
def test_a_securefault_vector_that_points_into_ram(output, name):
    manifest = manifest_of(output(name))
    slot = manifest.vectors.start + 4 * 7
    assert ("memory-map", slot) in findings(output(name), {slot: word(manifest.memory.ram[0].start + 1)})


def test_an_older_core_may_have_a_checksum_in_that_slot(output):
    assert findings(output("bare-m3"), {4 * 7: word(0xDFFF_1235)}) == set()


def test_a_window_that_starts_beyond_the_address_space(output):
    """To the routine it starts at zero, and so opens the shadow stack."""
    path = output("bare-m3")
    manifest = manifest_of(path)
    old = next(routine for routine in manifest.routines if routine.name == "writable")
    new = replace(old, parameters=old.parameters | {"start_1": 1 << 32})
    items = thumb.target(Core.of(manifest.arch, "checks"), manifest.memory).assemble(new.name, new.parameters)
    code = Block(items).encode(new.address, {routine.name: routine.address for routine in manifest.routines})
    changed = replace(manifest, routines=tuple(new if routine is old else routine for routine in manifest.routines))
    assert ("altered-routine", new.address) in findings(path, {new.address: code}, changed)


def with_vectors(path, address, slots):
    manifest = manifest_of(path)
    vectors = Routine("vectors", address, {"compressed": 1, "slots": slots})
    templates = manifest.templates | {"riscv/vectors": riscv.target(32, manifest.memory).listing("vectors").template}
    return replace(manifest, routines=(*manifest.routines, vectors), templates=templates)


def test_an_empty_routine_hides_no_other(output):
    path = output("bare-rv32")
    aligned = load(path).loaded[0].start + 256
    for address in (routine_address(path, "enter"), aligned):
        assert ("altered-routine", address) in findings(path, manifest=with_vectors(path, address, slots=0))


def test_two_routines_cannot_share_their_bytes(output):
    """A second name gives the same code other parameters, which the checks would then believe."""
    path = output("bare-m3")
    manifest = manifest_of(path)
    first = Routine("argument_0", max(manifest.functions, key=lambda span: span.size).start + 3 & ~3, ARGUMENT)
    target = thumb.target(Core.of(manifest.arch, "checks"), manifest.memory)
    symbols = {routine.name: routine.address for routine in manifest.routines}
    writes = {first.address: Block(target.assemble(first.name, ARGUMENT)).encode(first.address, symbols)}
    templates = manifest.templates | {"thumb/argument": target.listing(first.name).template}
    alone = replace(manifest, routines=(*manifest.routines, first), templates=templates)
    both = replace(alone, routines=(*alone.routines, replace(first, name="argument_1")))
    assert ("altered-routine", first.address) in findings(path, writes, both) - findings(path, writes, alone)


def test_the_assumption_on_interrupts_counts_only_the_slots_that_exist(output):
    path = output("bare-rv32")
    changed = with_vectors(path, load(path).loaded[0].start, slots=1000)
    result = casehard.verify(patched(path, path.with_suffix(".changed"), new_manifest=changed.to_bytes()))
    assert "the part has no interrupt beyond number 255" in result.assumptions


POLICY = STORED / "domains-mpu.toml"


@pytest.mark.parametrize(
    "store",
    [
        "ldr r1, =0xe000ed94; cmp r0, r1; blo out; adds r1, r1, #8; cmp r0, r1; bhi out; bad:; str r2, [r0]",
        "ldr r1, =0xe000ed00; cmp r0, #2; bhi out; bad:; str r2, [r1, r0, lsl #2]",
    ],
)
def test_a_kernel_that_stores_to_a_range_with_the_mpu_or_vtor(output, store):
    found, bad = with_snippet(output("domains-m3", POLICY), f"{store}; out:; udf #255", policy=POLICY)
    assert ("unswitched-domain", bad) in found


@pytest.mark.parametrize(
    "store",
    ["cmp r0, #4; blo out; bad:; str r2, [r0]", "ldr r1, =0xe000e400; cmp r0, #255; bhi out; bad:; strb r2, [r1, r0]"],
)
def test_a_kernel_may_store_to_other_ranges(output, store):
    found, bad = with_snippet(output("domains-m3", POLICY), f"{store}; out:; udf #255", policy=POLICY)
    assert ("unswitched-domain", bad) not in found


@pytest.mark.parametrize(("facts", "rule"), [("regions = 4", "mpu-settings"), ("regions = 8\nMIRROR", "memory-map")])
def test_domains_are_held_against_the_part(output, tmp_path, facts, rule):
    path = output("domains-m3", POLICY)
    readings = next(symbol.value for symbol in load(path).symbols if symbol.name == "readings")
    mirror = f'mirrors = ["{readings:#x}:4={manifest_of(path).memory.records.start:#x}"]'
    part = f'[part]\narch = "armv7m"\nflash = ["0:64K"]\nram = ["0x20000000:64K"]\n{facts}'
    (tmp_path / "policy.toml").write_text(POLICY.read_text() + part.replace("MIRROR", mirror))
    assert (rule, 0) in findings(path, policy=tmp_path / "policy.toml")


def test_a_device_that_only_the_manifest_vouches_for(tmp_path):
    """Whoever forges the manifest could call a mirror of the shadow stack a device."""
    device, other = Range(0x6400_0000, 0x6400_1000), Range(0xA000_0000, 0xA000_1000)
    path, declared = tmp_path / "out.elf", casehard.Options(devices=[device], boot_test=False)
    casehard.harden(STORED / "originals" / "bare-m3.elf", path, declared)
    opened = {("unconfined-store", routine_address(path, "writable"))}

    with_device = tmp_path / "policy.toml"
    with_device.write_text(f'version = 1\nextends = "hardened"\n[target]\ndevices = ["{device}"]')

    def checked(image, policy="hardened"):
        found = casehard.check([image], policy).images[0].findings
        return {(finding.rule, finding.address) for finding in found}

    assert checked(path) == opened
    assert findings(path, options=casehard.Options(devices=[other])) == opened
    assert checked(path, with_device) == findings(path, options=declared) == set()
    # With no options, `verify` takes the whole map from the manifest, and says so.
    assert any(f"devices at {device} (from the manifest)" in text for text in casehard.verify(path).assumptions)
    start = max(manifest_of(path).functions, key=lambda span: span.size).start
    addresses_it = b"".join(encode(line).code for line in ("mov.w r0, #0x64000000", "str r1, [r0]", "udf #255"))
    assert opened.isdisjoint(checked(patched(path, tmp_path / "addressed.elf", {start: addresses_it})))
