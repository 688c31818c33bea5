"""Undo one thing in an image hardened under `checks`: `verify` must exit with 1 and name the address."""

import random
from dataclasses import replace

import pytest

import casehard
from casehard import Range
from casehard.isa.layout import word
from casehard.isa.thumb import system
from casehard.isa.thumb.armv6m_assembler import Armv6mBlock
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.core import Core, exists_in_armv6m
from casehard.isa.thumb.encode import encode, render
from casehard.isa.thumb.items import parse
from casehard.isa.thumb.registers import HS, LO, LR, NAMES, PC, SP
from casehard.model.memory import MemoryMap
from casehard.runtime import thumb as routines
from tests.support import manifest_of, patched, routine_address
from tests.verify.thumb.support import SHORT_NOP, Subject, calls_to, nearest, rules_of

pytestmark = pytest.mark.toolchain


@pytest.fixture(params=["m0", "m3"], scope="module")
def subject(request, hardened, tmp_path_factory):
    return Subject(hardened("victim", request.param, isolation="checks")[1], tmp_path_factory.mktemp("mutants"))


def core_of(subject):
    return Core.of(subject.manifest.arch, "checks")


def is_pointer_store(instruction):
    return instruction.access is not None and instruction.access.store and instruction.access.base != SP


def assembled(subject, items, address):
    block = (Armv6mBlock if core_of(subject).is_armv6m else Block)(items, address % 4)
    return block, block.encode(address, {routine.name: routine.address for routine in subject.manifest.routines})


def needed_checks(subject):
    """Finds checks that the verifier needs. It can do without some, where the base comes from a literal."""

    def is_needed(call):
        function = next(span for span in subject.manifest.functions if call in span)
        base = subject.code[nearest(subject, call, is_pointer_store)].access.base
        earlier = (subject.code.get(at) for at in range(function.start, call, 2))
        return not any(one and one.access and (one.n, *one.access.registers) == (PC, base) for one in earlier)

    found = list(filter(is_needed, calls_to(subject, "writable", count=20)))
    assert len(found) >= 3
    return found[:2]


def test_a_check_without_its_exact_path(subject):
    for call in needed_checks(subject):
        assert ("unconfined-store", nearest(subject, call, is_pointer_store)) in subject.findings({call: SHORT_NOP * 2})


def test_a_quick_test_that_passes_everything(subject):
    for call in needed_checks(subject):
        test = nearest(subject, call, lambda branch: branch.name == "b" and "c" in branch.operands, step=-2)
        inverted = encode(render(subject.code[test], c=subject.code[test].operands["c"] ^ 1))
        assert ("unconfined-store", nearest(subject, call, is_pointer_store)) in subject.findings({test: inverted.code})


def test_a_prologue_without_its_limit(subject):
    for store in shadow_accesses(subject, store=True):
        address = nearest(subject, store, lambda compare: compare.name == "cmp" and compare.n == SP, step=-2)
        assert subject.code[address + 2].operands["c"] in (LO, HS)
        assert "stack-guard" in rules_of(subject.findings({address: SHORT_NOP}))


def test_a_call_that_skips_the_label_check(subject):
    for address in calls_to(subject, *routines.CHECKS):
        direct = encode("blx r3" if subject.code[address].name == "bl" else "bx r3")
        assert ("unchecked-call", address) in subject.findings({address: direct.code + SHORT_NOP})


def shadow_accesses(subject, store):
    def through_shadow(address, instruction):
        access = instruction.access
        if access is None or access.store != store or access.base in (SP, PC) or access.size != 4:
            return False
        if not core_of(subject).is_armv6m:
            earlier = subject.code.get(address - 4)
            return access.registers == (LR if store else PC,) and earlier is not None and earlier.n == SP
        beside = subject.code.get(address + (-6 if store else 2))
        return instruction.name[1:] in ("tm", "dm") and beside is not None and (beside.m if store else beside.d) == LR

    found = [address for address, instruction in subject.code.items() if through_shadow(address, instruction)]
    return random.Random(4).sample(found, 2)


def test_a_missing_shadow_store(subject):
    for address in shadow_accesses(subject, store=True):
        assert rules_of(subject.findings({address: SHORT_NOP * (subject.code[address].size // 2)})) == {
            "unprotected-return"
        }


def test_a_shadow_store_of_another_register(subject):
    for address in shadow_accesses(subject, store=True):
        is_armv6m, store = core_of(subject).is_armv6m, subject.code[address]
        where, other = (
            (address - 6, render(subject.code[address - 6], m=11)) if is_armv6m else (address, render(store, t=11))
        )
        assert ("shadow-misuse", address) in subject.findings({where: encode(other).code})


def test_a_return_address_loaded_from_the_stack(subject):
    for address in shadow_accesses(subject, store=False):
        load = subject.code[address]
        from_stack = encode(f"ldr {NAMES[load.access.registers[0]]}, [sp, #4]")
        assert "unprotected-return" in rules_of(subject.findings({address: from_stack.code}))


def test_sp_taken_from_a_register(subject):
    for address in subject.some(lambda instruction: render(instruction).startswith("mov sp, "), count=2):
        assert ("untrusted-sp", address) in subject.findings({address: encode("mov sp, r11").code})


def test_any_change_to_a_trusted_routine(subject):
    spans = {symbol.name.removeprefix("__casehard_"): symbol for symbol in subject.image.symbols if symbol.type == 2}
    generator = random.Random(5)
    check = next(name for name in spans if name in routines.CHECKS)
    for symbol in map(spans.get, ("enter", "leave", "resume", "writable", "lookup", "boot", "violation", check)):
        address = symbol.value - 1 + 2 * generator.randrange(symbol.size // 2)
        flipped = (subject.image.number(address, 2) ^ 1 << generator.randrange(16)).to_bytes(2, "little")
        assert ("altered-routine", address) in subject.findings({address: flipped})


def test_a_window_that_opens_what_must_be_closed(subject):
    manifest, memory = subject.manifest, subject.manifest.memory
    old = next(routine for routine in manifest.routines if routine.name == "writable")
    closed = [memory.shadow, memory.records, Range(0x100, 0x200), Range(system.VTOR, system.VTOR + 4)]
    closed += [memory.ram[0].shifted(0x100_0000)]
    if core_of(subject).is_armv6m:
        closed.append(system.MPU_SETTINGS)
    for span in closed:
        new = replace(old, parameters=old.parameters | {"start_1": span.start, "end_1": span.end})
        items = routines.target(core_of(subject), memory).assemble("writable", new.parameters)
        code = assembled(subject, items, old.address)[1]
        lie = replace(manifest, routines=tuple(new if routine is old else routine for routine in manifest.routines))
        assert ("unconfined-store", old.address) in subject.findings({old.address: code}, lie)


def test_a_vector_that_skips_the_dispatcher(subject):
    table, function = subject.manifest.vectors.start, subject.manifest.pins[0]
    for number, rule in ((14, "undispatched-handler"), (3, "undispatched-handler"), (1, "unconfined-store")):
        assert (rule, table + 4 * number) in subject.findings({table + 4 * number: word(function + 1)})


def test_a_stray_label_or_setjmp_row(subject):
    label = next(
        routine.parameters["label"] for routine in subject.manifest.routines if routine.name in routines.CHECKS
    )
    address, row = calls_to(subject, "writable")[0], routine_address(subject.path, "resume_table")
    assert ("stray-label", address) in subject.findings({address: word(label)})
    assert ("setjmp-token", row) in subject.findings({row: word(subject.manifest.pins[0] + 1)})


def test_a_manifest_that_lies(subject):
    manifest, memory = subject.manifest, subject.manifest.memory
    for lie in (
        replace(manifest, routines=()),
        replace(manifest, isolation="mpu"),
        replace(manifest, arch="armv7m" if manifest.arch == "armv6m" else "armv6m"),
        replace(manifest, memory=replace(memory, shadow=memory.shadow.shifted(-0x4_0000))),
        replace(manifest, memory=replace(memory, guard=None)),
        replace(manifest, memory=replace(memory, guard=Range(memory.guard.end - 256, memory.guard.end))),
        replace(manifest, memory=replace(memory, records=None)),
    ):
        assert subject.findings(manifest=lie)


@pytest.mark.parametrize("board", ["m0", "m3"])
def test_the_hints_about_functions_are_not_needed(hardened, tmp_path, board):
    path = hardened("pointers", board, isolation="checks")[1]
    bare = replace(manifest_of(path), functions=()).to_bytes()
    assert casehard.verify(patched(path, tmp_path / "bare.elf", new_manifest=bare)).passed


def test_armv6m_rejects_the_instructions_of_larger_cores(hardened, tmp_path):
    subject = Subject(hardened("victim", "m0", isolation="checks")[1], tmp_path)
    address = calls_to(subject, "writable")[0]
    for text in ("movw r0, #1", "b.w .+4", "cbz r0, .+4", "it eq", "ldrd r0, r1, [r2]", "msr basepri, r0", "cpsid f"):
        assert ("unknown-code", address) in subject.findings({address: encode(text).code})


@pytest.mark.parametrize("has_tasks", [False, True])
def test_no_armv6m_routine_has_an_access_that_a_fault_handler_may_step_over(hardened, has_tasks):
    values = dict.fromkeys(("records", "records_end", "stack_start", "stack_top", "shadow_distance", "base"), 8)
    values |= {"size": 8, "label": 8, "count": 1, "enforced": 1, "shadow_start": 8, "shadow_end": 16}
    memory, names = MemoryMap((), (), Range(0, 8)), ["enter", "leave", "resume", "restart", "check_ip", "lookup"]
    if has_tasks:
        memory = manifest_of(hardened("microkernel", "m0")[1]).memory
        names += ["switch", "task_start"]
    for name in names:
        items = routines.target(Core(True, True), memory).assemble(name, values)
        code = [item for item in items if hasattr(item, "code")]
        assert all(map(exists_in_armv6m, code))
        assert not [render(one) for one in code if 0x60 <= one.code[1] < 0x90 and one.size == 2 and not one.imm]


QUICK = "ldr r3, =-RAM; add r3, r3, r0; lsrs r3, r3, #12; bne out"
EXACT = "mov ip, lr; mov r4, r0; movs r5, #4; bl writable; mov lr, ip"
END = "out:; bx lr"


@pytest.mark.parametrize("subject", ["m0"], indirect=True)
@pytest.mark.parametrize(
    "snippet",
    [
        f"{QUICK}; str r1, [r0, #8]; adds r0, r0, #4; str r1, [r0]; {END}",
        f"{EXACT}; str r1, [r0]; {END}",
        f"{EXACT}; bad:; str r1, [r0, #4]; {END}",
        f"{EXACT}; bad:; str r1, [r0, r2]; {END}",
        f"{EXACT}; push {{r0}}; pop {{r0}}; bad:; str r1, [r0]; {END}",
        f"{EXACT}; again:; bad:; stm r0!, {{r1}}; b again",
        f"{EXACT}; svc #0; bad:; str r1, [r0]; {END}",
        f"{QUICK}; subs r0, r0, #4; bad:; str r1, [r0]; {END}",
        f"{QUICK}; bad:; str r1, [r2]; {END}",
        f"{QUICK.replace('#12', '#22')}; bad:; str r1, [r0]; {END}",
        f"{QUICK.replace('bne', 'cmp r1, #0; bne')}; bad:; str r1, [r0]; {END}",
        f"{QUICK.replace('lsrs', 'mov r0, r2; lsrs')}; bad:; str r1, [r0]; {END}",
        "ldr r0, =RAM; mov ip, lr; mov r6, r0; mov r4, r2; movs r5, #4; bl writable; bad:; str r1, [r6]; bx ip",
    ],
)
def test_what_a_check_proves(subject, snippet):
    start = max(subject.manifest.functions, key=lambda span: span.size).start
    text = snippet.replace("RAM", str(subject.manifest.memory.ram[0].start)).replace(";", "\n")
    block, code = assembled(subject, parse(text), start)
    marked = {("unconfined-store", start + offset) for label, offset in block.labels.items() if "bad" in str(label)}
    findings = casehard.verify(patched(subject.path, subject.folder / "snippet.elf", {start: code})).findings
    assert {(found.rule, found.address) for found in findings if 0 <= found.address - start < len(code)} == marked


def test_an_unprivileged_store_is_no_check(hardened, tmp_path):
    subject = Subject(hardened("victim", "m3", isolation="checks")[1], tmp_path)
    address = calls_to(subject, "writable")[0]
    assert ("unconfined-store", address) in subject.findings({address: encode("strt r0, [r11]").code})
