"""Undo one thing in a hardened image: `verify` must fail, and name the rule and the address."""

import json
import random
from dataclasses import replace

import pytest

from casehard import Range
from casehard.isa.layout import word
from casehard.isa.riscv.machine import FREE_STATUS_BITS, READ, TOP_OF_RANGE, WRITE
from casehard.isa.riscv.registers import GP, NAMES, RA, SP, T0, ZERO
from casehard.runtime.riscv import STORE_CHECK, pmp_entries
from tests.support import casehard_command, patched
from tests.support.riscv import Subject

pytestmark = pytest.mark.toolchain

PMP = [("rv32", "gcc", "-O2", "pmp"), ("rv64", "clang", "-Oz", "pmp")]
CHECKS = [("rv32", "gcc", "-O2", "checks")]
under_pmp = pytest.mark.parametrize("how", PMP, ids=" ".join)
under_checks = pytest.mark.parametrize("how", CHECKS, ids=" ".join)
under_both = pytest.mark.parametrize("how", PMP + CHECKS, ids=" ".join)


@pytest.fixture
def subject(hardened, how):
    return Subject(hardened("siege", *how[:3], isolation=how[3])[1])


@pytest.fixture
def switching(hardened, how):
    """Gives an image that has jump tables."""
    return Subject(hardened("victim", *how[:3], isolation=how[3])[1])


def opens_window(subject, address):
    return subject.text(address).startswith("csrrw ") and subject.text(address).endswith(", mstatus, zero")


def shadow_accesses(subject, store):
    """Finds accesses to a return address, through a register that has just been added to sp."""

    def wanted(address):
        access, earlier = subject.code[address].access, subject.before(address)
        if not access or access.store != store or access.registers != (RA,) or access.base == SP:
            return False
        earlier, base = subject.before(earlier) if opens_window(subject, earlier) else earlier, NAMES[access.base]
        return subject.text(earlier) == f"add {base}, {base}, sp"

    return subject.some(wanted)


def shadow_stores(subject):
    return shadow_accesses(subject, store=True)


def wide_places(subject):
    """Finds four bytes that are sure to run, and that any instruction can take."""
    return subject.some(lambda at: subject.routine_called(at) == "check" and subject.code[at].size == 4, count=1)


@under_both
def test_the_unchanged_image_passes_even_without_hints(subject):
    assert subject.verify().passed
    assert subject.verify(manifest=replace(subject.manifest, functions=())).passed


@under_both
def test_the_command_exits_with_1_and_names_the_address(subject, tmp_path):
    [address] = wide_places(subject)
    mutant = patched(subject.path, tmp_path / "mutant.elf", {address: bytes.fromhex("0b000000")})
    done = casehard_command("verify", mutant, "--format", "json")
    assert done.exit_code == 1
    assert ("unknown-code", address) in {(row["rule"], row["address"]) for row in json.loads(done.stdout)["findings"]}


@under_both
def test_a_missing_shadow_store(subject):
    for address in shadow_stores(subject):
        assert subject.rules(subject.instead(address)) >= {"unprotected-return"}


@under_both
def test_a_shadow_store_of_another_register(subject):
    for address in shadow_stores(subject):
        other = subject.text(address).replace(" ra,", " s11,")
        assert ("shadow-misuse", address) in subject.findings(subject.instead(address, other))


@under_both
def test_a_shadow_store_to_the_frame_of_the_caller(subject):
    for address in shadow_stores(subject):
        beyond = subject.text(address, i=2040)
        assert ("unconfined-store", address) in subject.findings(subject.instead(address, beyond))


@under_both
def test_a_return_address_loaded_from_the_stack(subject):
    for address in shadow_accesses(subject, store=False):
        assert subject.rules(subject.instead(address, subject.text(address, n=SP))) == {"unprotected-return"}


@under_pmp
def test_a_window_that_stays_open(subject):
    for address in map(subject.after, shadow_stores(subject)):
        assert ("privileged-stores", address) in subject.findings(subject.instead(address))


@under_pmp
def test_a_window_closed_with_another_value(subject):
    for address in map(subject.after, shadow_stores(subject)):
        assert ("privileged-stores", address) in subject.findings(subject.instead(address, "csrrw zero, mstatus, s11"))


@under_pmp
def test_a_store_to_anywhere_inside_a_window(subject):
    for address in shadow_stores(subject):
        assert ("unconfined-store", address) in subject.findings(subject.instead(address, "sw ra, 0(s11)"))


@under_pmp
def test_a_write_to_mstatus_without_its_mask(subject):
    def masks(address):
        low_half = subject.code.get(subject.before(address))
        is_mask = low_half and low_half.name in ("addi", "addiw") and low_half.imm == FREE_STATUS_BITS & 0xFFF
        return is_mask and subject.code[address].name == "and"

    for address in subject.some(masks):
        write = next(at for at in subject.code if at > address and "mstatus" in subject.text(at))
        unmasked = f"add {NAMES[subject.code[address].d]}, zero, s11"  # the firmware's own value may be a constant
        assert ("privileged-stores", write) in subject.findings(subject.instead(address, unmasked))


@under_pmp
def test_a_write_to_mstatus_that_drops_mprv(subject):
    def sets_mprv(address):
        return subject.code[address].name == "or" and "mstatus" in subject.text(subject.after(address))

    for address in subject.some(sets_mprv):
        assert ("privileged-stores", subject.after(address)) in subject.findings(subject.instead(address))


@under_checks
def test_a_store_without_its_check(subject):
    for address in subject.some(lambda at: subject.routine_called(at).startswith(STORE_CHECK), count=8):
        assert subject.rules(subject.instead(address)) == {"unconfined-store"}


@under_checks
def test_a_store_check_that_lets_the_shadow_through(subject):
    name = next(name for name in subject.routines if name.startswith(STORE_CHECK))
    mutation = subject.rebuilt(name, end0=subject.manifest.memory.ram[-1].end)
    assert ("unconfined-store", subject.routines[name].address) in subject.findings(*mutation)


@under_checks
def test_gp_taken_from_a_register(subject):
    for address in map(subject.before, wide_places(subject)):
        assert "unconfined-store" in subject.rules(subject.instead(address, f"add {NAMES[GP]}, zero, s11"))


@under_both
def test_a_call_that_skips_the_label_check(subject):
    for address in subject.some(lambda at: subject.routine_called(at) == "check", count=5):
        direct = f"jalr {NAMES[subject.code[address].d]}, 0(t1)"
        assert ("unchecked-call", address) in subject.findings(subject.instead(address, direct))


@under_both
def test_a_label_check_that_enforces_nothing(subject):
    mutation = subject.rebuilt("check", enforced=0)
    assert subject.findings(*mutation) == {("unchecked-call", subject.routines["check"].address)}


@under_both
def test_a_stray_label(subject):
    check = subject.routines["check"].parameters
    window = Range(check["base"], check["base"] + check["size"] - 4)
    for address in subject.some(lambda at: at in window):
        assert ("stray-label", address) in subject.findings({address: check["label"].to_bytes(2, "little")})


@under_both
def test_a_jump_table_without_its_bound(switching):
    def is_bound(address):
        is_branch = switching.code[address].name == "bltu"
        return is_branch and switching.routine_called(switching.after(address)) == "violation_jump"

    for address in switching.some(is_bound):
        # The compiler's own bound may be proof enough, so it goes too.
        own = max(at for at in switching.code if at < address and switching.code[at].name in ("bltu", "bgeu"))
        unbounded = switching.instead(own)
        scaling = max(at for at in switching.code if at < address and switching.code[at].name == "slli")
        any_index = f"add {NAMES[switching.code[address].n]}, zero, s11"
        jump = next(at for at in switching.code if at > address and switching.code[at].name == "jalr")
        always = switching.instead(address, switching.text(address, n=ZERO))
        assert switching.verify(unbounded).passed
        assert switching.findings(unbounded | always)
        assert ("unchecked-call", jump) in switching.findings(always | switching.instead(scaling, any_index))


@under_both
def test_a_jump_table_entry_that_leaves_the_code(switching):
    def is_slot(address):
        earlier = switching.code.get(switching.before(address))
        is_table_jump = earlier and (earlier.name, earlier.d) == ("jalr", ZERO) and earlier.n not in (RA, T0)
        return is_table_jump and switching.code[address].name == "jal" and switching.code[address].size == 4

    for address in switching.some(is_slot):
        away = switching.instead(address, "jal zero, .+524288")
        assert ("unknown-code", address + 524288) in switching.findings(away)


@under_both
def test_sp_taken_from_a_register(subject):
    for address in subject.some(lambda at: subject.text(at).startswith("add sp, zero, ")):
        assert ("untrusted-sp", address) in subject.findings(subject.instead(address, "add sp, zero, s11"))


@under_both
def test_a_frame_of_unknown_size_without_one_of_its_bounds(subject):
    def is_bound(address):
        branch = subject.code[address]
        is_check = branch.name == "bgeu" and subject.routine_called(subject.after(address)) == "violation_stack"
        return is_check and SP not in (branch.n, branch.m)

    for address in subject.some(is_bound):
        assert "untrusted-sp" in subject.rules(subject.instead(subject.after(address)))


@under_both
def test_a_large_frame_without_its_check(subject):
    def checks_large_frame(address):
        earlier, branch = (subject.code.get(subject.before(address, steps)) for steps in (2, 3)), subject.code[address]
        is_large = any(growth and growth.d == SP for growth in earlier)
        return is_large and branch.name == "bgeu" and branch.n == SP

    checks = subject.some(checks_large_frame, count=100)
    writes = {at: code for check in checks for at, code in subject.instead(subject.after(check)).items()}
    assert "stack-guard" in subject.rules(writes)


@under_both
@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("csrrw zero, mtvec, s11", "undispatched-handler"),
        ("csrrw zero, mscratch, s11", "undispatched-handler"),
        ("csrrw zero, satp, s11", "mode-change"),
        ("csrrsi zero, medeleg, 1", "mode-change"),
        ("sret", "unknown-code"),
    ],
)
def test_an_instruction_that_goes_around_the_dispatcher(subject, text, rule):
    for address in wide_places(subject):
        assert (rule, address) in subject.findings(subject.instead(address, text))


@under_pmp
@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("csrrw zero, pmpcfg0, zero", "pmp-settings"),
        ("csrrw zero, pmpaddr1, s11", "pmp-settings"),
        ("csrrc zero, mstatus, s11", "privileged-stores"),
        ("csrrs zero, mstatus, s11", "privileged-stores"),
    ],
)
def test_an_instruction_that_goes_around_the_pmp(subject, text, rule):
    for address in wide_places(subject):
        assert (rule, address) in subject.findings(subject.instead(address, text))


@under_both
def test_a_trap_that_ends_without_the_dispatcher(subject):
    rule = "mode-change" if subject.manifest.isolation == "pmp" else "undispatched-handler"
    for address in subject.some(lambda at: subject.routine_called(at) == "leave" and subject.code[at].size == 4):
        assert (rule, address) in subject.findings(subject.instead(address, "mret"))


@under_both
def test_a_handler_that_keeps_the_registers_of_the_dispatcher(subject):
    row = subject.routines["trap_table"].address
    handler = subject.image.number(row)
    assert subject.code[handler].d == T0
    for address in (handler, subject.after(handler)):
        assert ("undispatched-handler", row) in subject.findings(subject.instead(address))


@under_both
def test_an_entry_that_skips_the_boot_stub(subject):
    entry, nop = subject.image.entry, bytes.fromhex("13000000")
    assert ("undispatched-handler", entry) in subject.findings({entry: nop})


@under_both
def test_any_change_to_a_trusted_routine(subject):
    assert {"boot", "enter", "leave", "check", "resume", "violation"} <= subject.spans.keys()
    generator, writes = random.Random(5), {}
    for span in subject.spans.values():
        address = span.start + 2 * generator.randrange(span.size // 2)
        writes[address] = (subject.image.number(address, 2) ^ 1 << generator.randrange(16)).to_bytes(2, "little")
    assert subject.findings(writes) >= {("altered-routine", address) for address in writes}


@under_pmp
def test_each_pmp_entry(subject):
    boot = subject.routines["boot"]
    for number, (end, config) in enumerate(pmp_entries(boot.parameters)):
        changes = [config | 0x10] if config & WRITE else [config | WRITE]  # another way to match, or opened
        if end == subject.manifest.memory.records.end:
            changes.append(config & ~READ)
        for changed in changes:
            assert changed & TOP_OF_RANGE
            found = subject.findings(*subject.rebuilt("boot", **{f"config{number}": changed}))
            assert found & {("pmp-settings", boot.address), ("stack-guard", boot.address)}
            assert "altered-routine" not in dict(found)


@under_pmp
def test_a_boot_stub_that_leaves_the_pmp_alone(subject):
    assert ("pmp-settings", subject.image.entry) in subject.findings(*subject.rebuilt("boot", confined=0))


@under_both
def test_a_boot_stub_that_keeps_old_setjmp_cookies(subject):
    mutation = subject.rebuilt("boot", shadow_start=0, shadow_end=0)
    assert subject.findings(*mutation) == {("setjmp-token", subject.routines["boot"].address)}


@under_both
def test_a_setjmp_row_that_names_another_place(subject):
    row = subject.routines["resume_table"].address
    assert ("setjmp-token", row) in subject.findings({row: word(subject.manifest.pins[0])})


@under_both
def test_a_manifest_that_lies(subject):
    manifest, memory = subject.manifest, subject.manifest.memory
    for lie in (
        replace(manifest, routines=()),
        replace(manifest, pins=manifest.pins[1:]),
        replace(manifest, memory=replace(memory, shadow=memory.shadow.shifted(0x1_0000))),
        replace(manifest, memory=replace(memory, guard=None)),
        replace(manifest, memory=replace(memory, records=None)),
        replace(manifest, memory=replace(memory, records=Range(memory.records.start, memory.records.start + 16))),
        replace(manifest, vectors=manifest.vectors.shifted(128)),
    ):
        assert subject.findings(manifest=lie)
