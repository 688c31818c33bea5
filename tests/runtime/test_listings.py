"""Each listing is what its header declares, and has its row in the verifier's table."""

import re
from dataclasses import replace
from functools import cache
from itertools import product

import pytest

from casehard.isa.instruction import EncodingError, Instruction
from casehard.isa.layout import Address, Label
from casehard.isa.riscv import ecr
from casehard.isa.riscv import items as riscv_items
from casehard.isa.riscv import registers as riscv_registers
from casehard.isa.thumb import items as thumb_items
from casehard.isa.thumb import registers as thumb_registers
from casehard.isa.thumb.core import Core
from casehard.model.domains import MODES, Domains, DomainTask
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.model.tasks import ListedTask, TaskPlan
from casehard.model.version import VERSION
from casehard.runtime import domains, riscv, thumb
from casehard.runtime.domains.layout import Layout
from casehard.runtime.enclaves.shipped import shipped
from casehard.runtime.listing import VIOLATIONS, Target, first_release_templates, listings, listings_in, role_of
from casehard.runtime.template import VALUE, digest, expand
from casehard.verify import released

RAM = 0x2000_0000
PLAIN = MemoryMap((), (), Range(RAM, RAM + 0x8000), None, Range(RAM + 0x8000, RAM + 0x10000), Range(RAM - 0x800, RAM))
PLAN = TaskPlan(Range(RAM + 0x4000, RAM + 0x5000), RAM + 0x9000, Range(RAM - 0x400, RAM), at_boot=2)
TASK = ListedTask("one", 0x400, Range(RAM, RAM + 0x400), restarts=True)
MAPS = [PLAIN, replace(PLAIN, tasks=PLAN)]
MAPS.append(replace(PLAIN, tasks=replace(PLAN, listed=(TASK,), isolated=True, has_tokens=True)))
NAMES = {  # of routines whose listing serves many
    "argument": ["argument_0"],
    "check_store": ["check_store_a0_a1_t0_t2"],
    "violation_stub": ["violation_stack"],
    "check": ["check", "check_r3", "check_ip"],
}
each_listing = pytest.mark.parametrize("listing", listings().values(), ids=listings())


def domain_target(mode, has_fpu):
    tasks = (DomainTask(name="thread", entry=0x400, stack=TASK.stack), DomainTask(name="handler", handler=0x500))
    layout = Layout(Domains(mode=mode, tasks=tasks, services=(0x600,)), PLAIN.stack, PLAIN.records, has_fpu, has_fpu)
    return domains.target(layout, PLAIN)


@cache
def targets():
    cores = [Core.of("armv6m", "checks"), Core.of("armv7m", "checks"), Core.of("armv8m", "mpu")]
    masked = Target(
        listings_in("masking"), lambda _: {"distance": 64}, lambda text, _: riscv_items.parse(text, ecr.CORE)
    )
    return [
        *(thumb.target(core, memory) for core, memory in product(cores, MAPS)),
        *(riscv.target(32, memory) for memory in MAPS),
        *(domain_target(mode, has_fpu) for mode, has_fpu in product(MODES, (False, True))),
        masked,
    ]


def declared_parameters(listing):
    return {entry.partition("=")[0] for entry in listing.declared(".parameters")}


def parameter_sets(listing):
    """Returns parameters with every switch off, with every switch on, and with the other actions."""
    names = [re.sub("N$", "0", name) for name in declared_parameters(listing)]
    off, on = dict.fromkeys(names, 0) | {"compressed": 0}, dict.fromkeys(names, 1) | {"compressed": 1}
    return [off, on, *(on | {"action": action} for action in (2, 3) if "action" in names)]


def samples(listing):
    """Yields the facts and the items of the listing, for each core, memory map and set of parameters that it serves."""
    stem = listing.key.partition("/")[2]
    for target, name, parameters in product(targets(), NAMES.get(stem, [stem]), parameter_sets(listing)):
        if target.listing(name) is listing:
            try:
                yield target.facts(name), target.assemble(name, parameters)
            except EncodingError as error:
                if "requires" not in str(error):
                    raise


def names_in(template):
    """Returns the names that the template's expressions use, with N for the number of a repetition."""
    directives = re.findall(r"^\.(?:if|rept|requires|set \w+,) (.*)", template, re.MULTILINE)
    values = [found[1] or found[2] for found in VALUE.finditer(template)]
    text = re.sub(r'"\w*"|\w+\(|\\[a-z]+', " ", " ".join([*directives, *values]))
    return {name.replace("\\+", "N") for name in re.findall(r"\b[A-Za-z_]\w*(?:\\\+)?", text)}


def written_by(item, is_risc_v):
    names = riscv_registers.NAMES if is_risc_v else thumb_registers.NAMES
    match item:
        case Instruction():
            return {name for number, name in enumerate(names) if item.writes >> number & 1}
        case thumb_items.LoadLiteral():
            return {item.head.split()[1]}
        case thumb_items.Jump():
            return {"lr"} if item.link else set()
        case riscv_items.Jump():
            return {names[item.link]}
        case riscv_items.Relative():
            return {names[item.register]}
    return set()


def leads_to_violation(item):
    value = getattr(item, "value", None)
    return role_of(value.name if isinstance(value, Address) else getattr(item, "target", None)) in VIOLATIONS


def clobbered(items, is_risc_v):
    """Returns the registers that are written, but for those that are pushed, and for the last steps to a violation."""
    written, pending, pushed = set(), set(), set()
    for item in items:
        is_branch = isinstance(item, riscv_items.Branch) or getattr(item, "condition", 14) != thumb_registers.ALWAYS
        if leads_to_violation(item) and not is_branch and not isinstance(item, riscv_items.Relative):
            pending = set()
        elif isinstance(item, Label) or is_branch or hasattr(item, "target") or getattr(item, "name", "") == "bx":
            written, pending = written | pending | written_by(item, is_risc_v), set()
        else:
            pending |= written_by(item, is_risc_v)
        if getattr(item, "name", "") == "push" and item is items[0]:
            pushed = {thumb_registers.NAMES[number] for number in item.access.registers} - {"lr"}
    return (written | pending) - pushed - {"zero", "pc", "sp"}


@each_listing
def test_the_header_declares_the_parameters_and_the_clobbers(listing):
    is_risc_v = listing.key.startswith(("riscv", "masking"))
    facts, written = {}, set()
    for more, items in samples(listing):
        facts |= more
        written |= clobbered(items, is_risc_v)
        labels = [item.name for item in items if isinstance(item, Label)]
        assert len(labels) == len(set(labels))
    assert facts, "no sample applies"
    known = {re.sub(r"\d+$", "N", name) for name in facts} | set(re.findall(r"\.set (\w+)", listing.template))
    declared, used = declared_parameters(listing), names_in(listing.template)
    assert (used - known - declared, declared - used) == (set(), set())
    assert not declared & set(facts), "a parameter would hide a fact"
    assert written == {facts.get(name.removeprefix("$"), name) if "$" in name else name for name in listing.clobbers}


def may_be_stepped_over(instruction, is_armv6m):
    """Tells whether `leave` lets a fault handler step over this access or division."""
    first = int.from_bytes(instruction.code[:2], "little")
    if is_armv6m:
        return instruction.size == 2 and 0x60 <= first >> 8 < 0x90 and not first >> 6 & 31
    return instruction.name in ("sdiv", "udiv") or (instruction.size == 2 and 0x50 <= first >> 8 < 0x90)


@pytest.mark.parametrize("listing", listings_in("thumb", "armv6m"), ids=lambda listing: listing.key)
def test_no_fault_handler_can_step_over_an_instruction_of_a_routine(listing):
    for facts, items in samples(listing):
        if not facts["has_domains"]:  # there the handlers are trusted
            instructions = (item for item in items if isinstance(item, Instruction))
            assert not [found for found in instructions if may_be_stepped_over(found, facts["armv6m"])]


def missing_row(key, content):
    """Returns the row to add to the table, unless that has the content as sound for some image."""
    if any(row.matches(content) and (not row.flaw or row.only_if) for row in released.rows_of(key)):
        return None
    return "\t".join([key, ".".join(VERSION.split(".")[:2]), str(len(content)), digest(content)])


def require_rows():
    shipped_today = {key: listing.template.encode() for key, listing in listings().items()}
    shipped_today |= {f"enclaves/{arch}": shipped(arch).as_shipped for arch in ("rv32", "rv64")}
    missing = [row for key, content in shipped_today.items() if (row := missing_row(key, content))]
    assert not missing, "\n".join(["add to casehard/verify/released.tsv, and keep every row that it has:", *missing])


def test_all_that_is_shipped_has_its_row():
    require_rows()


def test_a_changed_listing_is_told_which_row_it_needs(monkeypatch):
    listing = listings()["thumb/enter"]
    monkeypatch.setattr(listing, "template", changed := listing.template + "nop\n")
    with pytest.raises(AssertionError, match=f"released.tsv.*\\s+thumb/enter\t.*\t{digest(changed.encode())}"):
        require_rows()


def test_the_templates_of_the_first_release_keep_their_rows():
    for key, template in first_release_templates().items():
        assert [row.release for row in released.rows_of(key) if row.matches(template.encode())] == ["0.1"]


def test_no_two_rows_are_for_the_same_code():
    assert len({(row.key, row.sha256) for row in released.rows()}) == len(released.rows())


@each_listing
def test_a_template_depends_on_no_other_file(listing):
    code = re.sub(r'\.asciz ".*"', "", listing.template)
    assert not re.search(r"@|# |\.include|\.macro|\.equ|\b[A-Z]\w+", code)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (".if one && !(one > 1)\na\n.if 0\nb\n.else\nc\n.endif\n.else\nd\n.endif", "a\nc"),
        (".parameters count, at_N\n.rept count\nx_\\+ ${at_\\+ + one}\n.endr", "x_0 11\nx_1 21"),
        (".irp low high, 1 2, 3 4\n\\low-\\high\n.endr", "1-2\n3-4"),
        ('.set name, "r0"\n.set one, one << 4\n$name, ${max(one / 3, 2)}', "r0, 5"),
        (".parameters count=7, absent=9\n$count $absent", "2 9"),
        (".if 0\n$missing\n.endif\n$one", "1"),
    ],
)
def test_the_language_of_templates(template, expected):
    assert expand(template, {"count": 2, "at_0": 10, "at_1": 20, "one": 5}, {"one": 1}) == expected


@pytest.mark.parametrize(
    ("template", "error"),
    [("$count", KeyError), (".requires !one", EncodingError), (".parameters count\n.rept count\n.endr", EncodingError)],
)
def test_what_a_template_refuses(template, error):
    with pytest.raises(error):
        expand(template, {"count": 1 << 32}, {"one": 1})


@pytest.mark.parametrize("declared", ["main_top", "main_top=3", "main_topN"])
def test_no_parameter_takes_the_place_of_a_fact(declared):
    assert expand(f".parameters {declared}\n$main_top", {"main_top": 2}, {"main_top": 1}) == "1"
