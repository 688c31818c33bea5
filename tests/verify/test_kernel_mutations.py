"""Undo one thing that protects a kernel: `verify` must fail, and name the rule."""

import random
from dataclasses import replace

import pytest

import casehard
from casehard import Range
from casehard.image.elf import STT_FUNC
from casehard.image.files import load
from casehard.verify import rules
from casehard.verify import trusted as shared_trusted
from casehard.verify.context import Context
from casehard.verify.riscv import trusted as riscv_trusted
from casehard.verify.thumb import trusted as thumb_trusted
from corpus.boards import BOARDS
from tests.support import manifest_of, patched
from tests.support.rtos import STATIC, WITH_JUMPS, tasks_of

pytestmark = pytest.mark.toolchain

# The routines that only a kernel has, and those that gain a part for it.
_SHARED = ("enter", "leave", "boot", "switch", "task_start")
_RISC_V = ("start", "trap_stack", "drop_stack", "leave_main")


class Kernel:
    def __init__(self, path, board):
        self.path, self.board, self.is_riscv = path, board, BOARDS[board].is_riscv
        self.image, self.manifest = load(path), manifest_of(path)
        self.plan = self.manifest.memory.tasks
        self.spans = {
            symbol.name.removeprefix("__casehard_"): Range(symbol.value & ~1, (symbol.value & ~1) + symbol.size)
            for symbol in self.image.symbols
            if symbol.type == STT_FUNC and symbol.name.startswith("__casehard_")
        }

    def task_routines(self):
        checks = [name for name in self.spans if name == "writable" or name.startswith("check_store")][:1]
        where_used = [name for name in ("restart", "resume") if name in self.spans]
        return [
            self.spans[name]
            for name in (
                *_SHARED,
                "violation_tasks_in_trap" if self.is_riscv else "violation_tasks",
                *(_RISC_V if self.is_riscv else ()),
                *where_used,
                *checks,
            )
        ]

    def flipped(self, address, bit):
        return (self.image.number(address, 2) ^ 1 << bit).to_bytes(2, "little")

    def with_plan(self, **changes):
        return replace(self.manifest, memory=replace(self.manifest.memory, tasks=replace(self.plan, **changes)))

    def findings(self, writes=(), manifest=None):
        mutant = patched(self.path, self.path.with_name("mutant.elf"), writes, manifest and manifest.to_bytes())
        result = casehard.verify(mutant)
        return set() if result.passed else {(finding.rule, finding.address) for finding in result.findings}

    def rules(self, writes=(), manifest=None):
        return {rule for rule, _ in self.findings(writes, manifest)}


@pytest.fixture(params=["m3", "m0", "rv32"])
def board(request):
    return request.param


@pytest.fixture
def subject(kernel, board):
    return lambda rules, program=WITH_JUMPS: Kernel(kernel(program, board, rules)[1], board)


def _changed_in_memory(image, address, code):
    def changed(segment):
        offset = address - segment.load_address
        return replace(segment, data=segment.data[:offset] + code + segment.data[offset + len(code) :])

    return replace(image, segments=tuple(changed(one) if address in one.loaded else one for one in image.segments))


@pytest.mark.parametrize("how", [("open",), ("isolated",), ("at-boot", STATIC)], ids=lambda how: how[0])
def test_every_halfword_of_the_routines_is_compared(subject, how, monkeypatch):
    """There are thousands, so only this step of the verifier runs, and it assembles each listing once."""
    mutated = subject(*how)
    trusted, listings, generator = riscv_trusted if mutated.is_riscv else thumb_trusted, {}, random.Random(5)
    compare = trusted.compare_routines

    def once(name, step):
        if name not in listings:
            listings[name] = step()
        return listings[name]

    def compare_cached(context, target, no_code, required, encode):
        def encode_once(items, routine, symbols):
            return once(("code", routine.name), lambda: encode(items, routine, symbols))

        compare(context, target, no_code, required, encode_once)

    assembled = shared_trusted._assembled
    monkeypatch.setattr(shared_trusted, "_assembled", lambda *given: once(given[2].name, lambda: assembled(*given)))
    monkeypatch.setattr(trusted, "compare_routines", compare_cached)
    spans = mutated.task_routines()
    for offset in range(0, max(span.size for span in spans), 2):
        addresses, image = [span.start + offset for span in spans if offset < span.size], mutated.image
        for address in addresses:
            image = _changed_in_memory(image, address, mutated.flipped(address, generator.randrange(16)))
        context = Context(image, mutated.manifest)
        if mutated.is_riscv:
            trusted.check_trusted(context, 32)
        else:
            trusted.check_routines(context)
        assert set(context.findings.broken) == {(address, rules.ALTERED_ROUTINE) for address in addresses}


def test_a_change_to_a_routine_fails_the_image(subject):
    mutated, generator = subject("isolated"), random.Random(6)
    addresses = [span.start + 2 * generator.randrange(span.size // 2) for span in mutated.task_routines()]
    findings = mutated.findings({address: mutated.flipped(address, generator.randrange(16)) for address in addresses})
    assert {address for rule, address in findings if rule == "altered-routine"} == set(addresses)


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_a_manifest_with_other_rules_than_the_routines_enforce(subject):
    mutated = subject("listed")
    first, *others = mutated.plan.listed
    for changes in (
        {"listed": tuple(others)},
        {"listed": ()},
        {"listed": (replace(first, entry=others[0].entry), *others)},
        {"listed": (replace(first, stack=Range(first.stack.start + 64, first.stack.end)), *others)},
        {"at_boot": 4},
        {"has_tokens": False},
        {"table": Range(mutated.plan.table.start + 256, mutated.plan.table.end)},
    ):
        assert "altered-routine" in mutated.rules(manifest=mutated.with_plan(**changes)), changes


def test_a_manifest_that_claims_rules_for_an_image_without_any(subject):
    mutated, listed = subject("open"), subject("listed").plan.listed
    for changes in ({"listed": listed}, {"at_boot": 4}):
        assert "altered-routine" in mutated.rules(manifest=mutated.with_plan(**changes)), changes


def test_a_manifest_that_claims_isolation(subject):
    mutated = subject("listed")
    assert mutated.findings(manifest=mutated.with_plan(isolated=True))


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_a_plan_that_cannot_be_safe(subject):
    mutated = subject("listed")
    plan, memory = mutated.plan, mutated.manifest.memory
    first, *others = plan.listed
    for changes in (
        {"table": plan.table.shifted(memory.stack.start - plan.table.start)},
        {"table": Range(plan.table.end - 16, plan.table.end)},
        {"main_stack": Range(first.stack.start, plan.main_stack.end)},
        {"listed": (replace(first, stack=memory.shadow), *others)},
        {"listed": (replace(first, stack=others[0].stack.shifted(64)), *others)},
        {"listed": (replace(first, stack=Range(first.stack.start + 1, first.stack.end)), *others)},
        {"listed": (), "isolated": True},
    ):
        assert "memory-map" in mutated.rules(manifest=mutated.with_plan(**changes)), changes
    for lie in (replace(memory, tasks=None), replace(memory, records=None), replace(memory, shadow=None)):
        assert mutated.findings(manifest=replace(mutated.manifest, memory=lie))


@pytest.mark.parametrize("board", ["m3", "m0"])
def test_each_word_of_the_list_in_flash(subject, board):
    """On RISC-V the list is part of the instructions."""
    mutated = subject("listed")
    span, task = mutated.spans["leave"], tasks_of(WITH_JUMPS, board)[1]
    words = {mutated.image.number(at): at for at in range(span.start + span.start % 4, span.end, 4)}
    for value in (task.entry | 1, task.stack.start + 16, task.stack.end):
        write = {words[value]: (value ^ 0x800).to_bytes(4, "little")}
        assert ("altered-routine", words[value]) in mutated.findings(write)


@pytest.mark.parametrize("board", ["m3", "m0"])
def test_each_word_that_the_boot_stub_puts_into_the_table(subject, board):
    mutated = subject("listed")
    rows = Context(mutated.image, mutated.manifest).table_rows("boot_table", 2)
    in_table = [(row, value) for row, (address, value) in rows if address in mutated.plan.table]
    assert len(in_table) >= 5
    for row, value in in_table:
        assert mutated.findings({row + 4: (value - 256).to_bytes(4, "little")})


@pytest.mark.parametrize("board", ["m3"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"at_boot":0', b'"at_boot":-1'),
        (b'"at_boot":0', b'"at_boot":999'),
        (b'"listed":', b'"listed":7,"x":'),
        (b'"table":', b'"tables":'),
    ],
)
def test_a_damaged_plan_is_bad_input(subject, tmp_path, old, new):
    mutated = subject("listed")
    text = mutated.manifest.to_bytes()
    assert old in text
    mutant = patched(mutated.path, tmp_path / "mutant.elf", new_manifest=text.replace(old, new))
    with pytest.raises(casehard.InputError, match="manifest is damaged"):
        casehard.verify(mutant)
