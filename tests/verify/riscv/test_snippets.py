"""Short functions to accept and to reject. `bad:` marks the instruction that the finding must name."""

from itertools import count, takewhile

import pytest

from casehard.isa.riscv.assembler import Block
from casehard.isa.riscv.items import parse
from casehard.isa.riscv.machine import EXECUTE, LOCKED, READ, TOP_OF_RANGE, TRAP, WRITE
from casehard.model.ranges import Range
from casehard.runtime.riscv import handler_preamble
from tests.support import assert_runs_the_same
from tests.support.riscv import Subject

pytestmark = pytest.mark.toolchain

SHADOW_STORE = "li t1, DISTANCE; add t1, t1, sp; csrrw t0, mstatus, zero; bad:; sw ra, 0(t1); csrw mstatus, t0; .trap"
GUARD_CHECK = "li t0, STACK; bltu sp, t0, violation_stack"
TO_USER_MODE = "la t0, task; csrw mepc, t0; bad:; mret; {}; task:; .trap"

# The safe snippet of each pair differs from the other in the one thing that makes it safe.
PAIRS = [
    (
        "pmp",
        "stack-guard",
        f"again:; bad:; addi sp, sp, -16; bnez a0, again; {GUARD_CHECK}; .trap",
        f"addi sp, sp, -16; {GUARD_CHECK}; .trap",
    ),
    (
        "pmp",
        "stack-guard",
        f"fsw ft0, -128(sp); addi sp, sp, -128; {SHADOW_STORE}",
        f"sw a0, -128(sp); addi sp, sp, -128; {SHADOW_STORE}",
    ),
    ("checks", "unknown-code", TO_USER_MODE.format("sw a0, 0(a1)"), TO_USER_MODE.format(".trap")),
]


def findings_of(subject, snippet, as_handler=False):
    """Puts the snippet over the largest function. Also gives the address of `bad`."""
    memory, start = subject.manifest.memory, max(subject.manifest.functions, key=lambda span: span.size).start
    for name, value in {
        "DISTANCE": memory.shadow_distance,
        "STACK": memory.stack.start,
        "TOP": memory.stack.end,
    }.items():
        snippet = snippet.replace(name, str(value))
    core, writes = subject.core, {}
    if as_handler:
        snippet, writes = (
            f"{handler_preamble(core.xlen)}; {snippet}",
            {subject.routines["trap_table"].address: start.to_bytes(4, "little")},
        )
    block = Block(parse(snippet.replace(";", "\n"), core), core)
    code = block.encode(start, {name: routine.address for name, routine in subject.routines.items()})
    marked = next((start + offset for label, offset in block.labels.items() if "bad" in str(label)), None)
    found = subject.findings(writes | {start: code})
    return {(rule, address) for rule, address in found if address in Range(start, start + len(code))}, marked


@pytest.mark.parametrize(("isolation", "rule", "unsafe", "safe"), PAIRS)
def test_only_the_safe_one_of_a_pair_is_accepted(hardened, isolation, rule, unsafe, safe):
    subject = Subject(hardened("riscv_idioms", "rv64" if "fsw" in unsafe else "rv32", isolation=isolation)[1])
    if subject.core.xlen == 64:
        unsafe, safe = (text.replace("sw ra", "sd ra") for text in (unsafe, safe))
    findings, marked = findings_of(subject, unsafe)
    assert (rule, marked) in findings
    assert findings_of(subject, safe)[0] == set()


def test_a_handler_that_gave_up_the_stack_cannot_end_its_trap(hardened):
    subject = Subject(hardened("riscv_own-csrs", "rv32", isolation="pmp")[1])
    findings, marked = findings_of(subject, "li t0, TOP; mv sp, t0; bad:; j leave", as_handler=True)
    assert ("undispatched-handler", marked) in findings


def test_a_window_may_not_run_backwards(hardened):
    subject = Subject(hardened("riscv_idioms", "rv32", isolation="checks")[1])
    check = next(routine for name, routine in subject.routines.items() if name.startswith("check_store"))
    last = check.parameters["windows"] - 1
    assert "memory-map" in subject.rules(*subject.rebuilt(check.name, **{f"start{last}": 1 << 32}))


def test_a_hook_must_first_end_the_setjmp_cookies(hardened):
    subject = Subject(hardened("siege", "rv32", symbols=True, on_violation="report_violation", isolation="pmp")[1])
    assert subject.rules(*subject.rebuilt("violation", shadow_end=0)) == {"setjmp-token"}


@pytest.mark.parametrize("isolation", ["pmp", "checks"])
@pytest.mark.parametrize("program", ["riscv_own-restart", "riscv_own-csrs"])
def test_restarts_and_rare_csr_instructions_run_the_same(hardened, program, isolation):
    assert_runs_the_same(*hardened(program, "rv32", isolation=isolation), "rv32")


@pytest.mark.parametrize("flipped", [EXECUTE, LOCKED])
def test_ram_may_not_run(hardened, flipped):
    subject, ram = Subject(hardened("riscv_idioms", "rv32", isolation="pmp")[1]), LOCKED | TOP_OF_RANGE | READ | WRITE
    name = next(name for name, value in subject.routines["boot"].parameters.items() if value == ram)
    assert subject.rules(*subject.rebuilt("boot", **{name: ram ^ flipped})) == {"executable-ram"}


def test_a_setjmp_cookie_may_not_be_armed_by_a_function_that_lacks_its_site(hardened):
    subject = Subject(hardened("siege", "rv32", isolation="pmp")[1])
    functions, table = subject.manifest.functions, subject.routines["resume_table"].address
    sites = takewhile(bool, map(subject.image.number, count(table, 12)))
    # The shortest way from an entry to a call of setjmp, which arms the cookie.
    ways = (Range(span.start, subject.before(site)) for site in sites for span in functions if site in span)
    way, host = min(ways, key=lambda span: span.size), max(functions, key=lambda span: span.size)
    findings = subject.verify({host.start: subject.image.read(way.start, way.size) + TRAP}).findings
    assert any("two different frames" in found.message and found.address not in host for found in findings)
