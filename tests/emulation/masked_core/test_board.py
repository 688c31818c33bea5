"""Memory, devices, machine mode and semihosting."""

import struct
from dataclasses import replace

import pytest

from casehard.emulation.masked_core import host
from casehard.emulation.masked_core.core import Machine
from casehard.image.image import bare_image
from casehard.model.errors import InputError
from tests.support.masked_core import (
    DATA,
    EXIT,
    OTHER,
    SEMIHOST,
    SET_HANDLER,
    SET_VECTOR,
    START,
    assemble,
    finished,
    machine,
    values,
    words_of,
)

RECORD = f"csrrs a0, mcause, zero; csrrs a1, mepc, zero; csrrs a2, mtval, zero; csrrs a3, minstret, zero; {EXIT}"
FAILED = 2**32 - 1


def timer(ticks):
    return f"li t0, 0x2004000; li t1, {ticks}; sw t1, 0(t0); li t1, 0x80; csrrw zero, mie, t1"


@pytest.mark.parametrize("address", [0, host.CODE, host.TABLE, host.RIGHTS - 4, host.RIGHTS + 256, 0x8800_0000])
@pytest.mark.parametrize(("line", "cause"), [("lw a5, 0(a4)", 5), ("sw a5, 0(a4)", 7), ("jalr zero, 0(a4)", 1)])
def test_the_models_own_memory_is_out_of_reach(address, line, cause):
    made = finished(f"{SET_VECTOR}; li a4, {address}; {line}", handler=RECORD, masked=False)
    assert values(made, "a0 a2") == [cause, address]


def test_an_access_across_the_end_of_memory_faults():
    made = finished(f"{SET_HANDLER}; li a4, 0x88000000; lw a5, -4(a4); lw a5, -2(a4)", handler=RECORD)
    assert values(made, "a0 a2") == [5, 0x87FF_FFFE]


def test_the_plain_core_has_no_ecr():
    made = finished(f"{SET_VECTOR}; ecr.lui emb, 1", handler=RECORD, masked=False)
    assert values(made, "a0 a2") == [2, *words_of("ecr.lui emb, 1")]


@pytest.mark.parametrize("masked", [False, True])
def test_a_trap_with_no_handler_is_named(masked):
    outcome = machine("li a0, 1; ecall", masked=masked).run(100)
    assert (outcome.ending, outcome.address) == ("violation", START + 4)
    assert outcome.reason == "machine ecall, and at the trap vector 0x00000000: nothing can be fetched"


def test_a_handler_that_traps_at_once_does_not_spin():
    outcome = machine(f"{SET_HANDLER}; ebreak", handler="unimp").run(100)
    assert outcome.reason == "breakpoint, and at the trap vector 0x80000800: illegal instruction"


@pytest.mark.parametrize("before", ["li a0, 1", ".word 0xffffffff"])
def test_a_store_changes_the_very_next_instruction(before):
    (word,) = words_of("li a0, 2")
    made = machine(f"li t1, {word}; auipc t0, 0; sw t1, 8(t0); {before}; {EXIT}", masked=False)
    start = made.snapshot()
    assert (made.run(100).ending, values(made, "a0")) == ("exit", [2])
    made.restore(start)
    made.pc = START + 16
    assert made.run(1).ending == ("limit" if before.startswith("li") else "violation")
    assert values(made, "a0") != [2]


def test_a_store_changes_code_that_has_run():
    (word,) = words_of("addi a0, a0, 100")
    call = "jalr ra, 0(t0)"
    start = f"li t0, {OTHER}; li t1, {word}; {call}; {call}; sw t1, 0(t0); {call}; {EXIT}"
    assert values(finished(start, "addi a0, a0, 1; jalr zero, 0(ra)", masked=False), "a0") == [102]


def test_code_can_grow_behind_code_that_has_run():
    (word,) = words_of("jalr zero, 0(ra)")
    start = f"li t0, {OTHER}; li t1, {word}; jalr ra, 0(t0); sw t1, 16(t0); li a0, 1; jalr ra, 0(t0); {EXIT}"
    other = "li a1, 1; beq a0, zero, .-1008; li a1, 2; li a1, 3; .word 0xffffffff"
    assert values(finished(start, other, masked=False), "a1") == [3]


@pytest.mark.parametrize("ticks", [1, 2])
def test_the_timer_interrupts_at_the_exact_instruction(ticks):
    start = f"{SET_HANDLER}; {timer(ticks)}; csrrsi zero, mstatus, 8;" + "addi a5, a5, 1;" * 220
    made = finished(start, handler=RECORD)
    assert values(made, "a0 a1 a5") == [1 << 31 | 7, START + 400 * ticks, 100 * ticks - 11]


def test_wfi_skips_time_but_counts_once():
    made = finished(f"{timer(2000)}; wfi; csrrs a0, time, zero; csrrs a1, instret, zero; csrrs a2, mip, zero; {EXIT}")
    assert values(made, "a0 a1 a2") == [2000, 7, 0x80]


@pytest.mark.parametrize("start", ["", f"{timer(-1)}; li t1, -1; sw t1, 4(t0)"])
def test_wfi_that_nothing_can_wake(start):
    outcome = machine(f"{start}; wfi").run(10**9)
    assert (outcome.ending, outcome.stalled) == ("limit", True)


@pytest.mark.parametrize(
    ("line", "cause"), [("ecall", 8), ("mret", 2), ("csrrs a0, mstatus, zero", 2), ("wfi", 2), (SEMIHOST, 3)]
)
def test_user_mode(line, cause):
    made = finished(f"{SET_VECTOR}; li t0, {OTHER}; csrrw zero, mepc, t0; mret", line, RECORD, masked=False)
    assert values(made, "a0") == [cause]


@pytest.mark.parametrize(
    ("name", "stored"),
    [("swap", 3), ("add", 1), ("xor", -3), ("and", 2), ("or", -1), ("min", -2), ("max", 3), ("minu", 3), ("maxu", -2)],
)
def test_atomics(name, stored):
    made = finished(f"li t0, {DATA}; li a0, -2; sw a0, 0(t0); li a1, 3; amo{name}.w a1, a1, (t0); lw a0, 0(t0); {EXIT}")
    assert values(made, "a0 a1") == [stored % 2**32, 2**32 - 2]


def test_the_uart_and_the_finisher():
    uart = "li t0, 0x10000000; li t1, 65; sb t1, 0(t0); lbu a0, 5(t0); li t1, 0x80; sb t1, 3(t0); sb t1, 0(t0)"
    made = machine(f"{uart}; li t0, 0x100000; li t1, 0x73333; sw t1, 0(t0)")
    assert (made.run(100).status, made.printed, values(made, "a0")) == (7, b"A", [0x60])


def calls(*requests, text=b"", **options):
    """Makes semihosting calls, each a number and a block. `text` lies at DATA, and the results go to s2 and up."""
    start, more = "", {DATA: text or b"\0"}
    for index, (number, *block) in enumerate(requests):
        address = DATA + 256 * (index + 1)
        more[address] = struct.pack(f"<{len(block)}I", *block) or b"\0"
        start += f"li a0, {number}; li a1, {address}; {SEMIHOST}; addi s{index + 2}, a0, 0;"
    made = finished(start + EXIT, more=more, **options)
    return values(made, " ".join(f"s{index + 2}" for index in range(len(requests)))), bytes(made.printed)


@pytest.mark.parametrize("sealed", [False, True])
def test_semihosting_echoes_the_console(sealed):
    requests = (1, DATA, 4, 3), (9, 1), (6, 1, DATA + 14, 5), (5, 1, DATA + 14, 3), (7,), (2, 1), (2, 1), (0x13,)
    results = calls(*requests, text=b":tt", stdin=lambda size: b"abc"[:size], sealed=sealed)
    assert results == ([1, 1, 2, 0, ord("a"), 0, FAILED, 9], b"abc")


def test_semihosting_features_and_command_line():
    requests = (1, DATA, 0, 21), (0xC, 1), (0xA, 1, 1), (6, 1, DATA, 8), (0x15, DATA + 4, 2), (0x15, DATA + 4, 3)
    results = calls(*requests, (1, DATA + 21, 4, 3), (5, 2, DATA, 6), text=b":semihosting-features:tt", argument="hi")
    assert results == ([1, 5, 0, 4, FAILED, 0, 2, 0], b"HFB\x03hi")


def test_semihosting_leaves_the_hosts_files_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept").write_text("text")
    requests = (1, DATA, 0, 4), (1, DATA, 4, 4), (0xE, DATA, 4), (0x12, DATA, 4), (1, 0, 0, 3)
    assert calls(*requests, text=b"kept") == ([FAILED] * 5, b"")
    assert (tmp_path / "kept").read_text() == "text"


def test_an_image_for_another_machine_is_refused():
    with pytest.raises(InputError, match="loads 4 bytes at 0x20000000"):
        Machine(bare_image("low", "raw", {0x2000_0000: assemble("ecall")}), console=len)
    with pytest.raises(InputError, match="only rv32"):
        Machine(replace(bare_image("wide", "raw", {START: assemble("ecall")}), arch="rv64"), console=len)


@pytest.mark.parametrize(
    ("name", "first", "second", "result"),
    [
        ("div", 5, 0, -1),
        ("div", -(2**31), -1, -(2**31)),
        ("divu", 5, 0, -1),
        ("rem", -5, 0, -5),
        ("rem", -(2**31), -1, 0),
        ("remu", -5, 0, -5),
        ("mulh", -2, 3, -1),
        ("mulhsu", -2, -1, -2),
        ("mulhu", -1, -1, -2),
        ("sra", -8, 33, -4),
    ],
)
def test_the_corners_of_arithmetic(name, first, second, result):
    made = finished(f"li gp, {first}; li tp, {second}; {name} t3, gp, tp; {EXIT}")
    assert values(made, "t3") == [result % 2**32]
