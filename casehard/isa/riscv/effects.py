"""What an instruction reads, writes and accesses, and where control goes next."""

from __future__ import annotations

from casehard.isa.instruction import NO_REGISTER, Access, Flow, Instruction, bits
from casehard.isa.riscv.forms import Form
from casehard.isa.riscv.registers import A0, A1, ARGUMENTS, RA, SP, T0, ZERO

TRAP_RETURNS = frozenset({"mret", "sret", "mnret", "dret"})
POPS = frozenset({"cm.pop", "cm.popret", "cm.popretz"})
CACHE_BLOCK = 64  # each core chooses its own, and cbo.zero rounds its address down to one

FLOWS = {
    **dict.fromkeys(("beq", "bne", "blt", "bge", "bltu", "bgeu"), Flow.BRANCH),
    **dict.fromkeys((*TRAP_RETURNS, "cm.popret", "cm.popretz", "cm.jt"), Flow.INDIRECT_JUMP),
    "jal": Flow.CALL, "jalr": Flow.INDIRECT_CALL, "cm.jalt": Flow.INDIRECT_CALL,
    "ecall": Flow.SYSTEM_CALL, "ebreak": Flow.TRAP, "unimp": Flow.TRAP,
}  # fmt: skip
_WITHOUT_LINK = {"jal": Flow.JUMP, "jalr": Flow.INDIRECT_JUMP}

_ATOMICS = ("swap", "add", "xor", "and", "or", "min", "max", "minu", "maxu")
_UPDATED = {f"amo{operation}.{width}": size for operation in _ATOMICS for width, size in (("w", 4), ("d", 8))}
# The bytes that an instruction moves through its base register n.
LOADED = {
    **dict.fromkeys(("lb", "lbu", "hlv.b", "hlv.bu"), 1),
    **dict.fromkeys(("lh", "lhu", "hlv.h", "hlv.hu", "hlvx.hu"), 2),
    **dict.fromkeys(("lw", "lwu", "flw", "lr.w", "hlv.w", "hlv.wu", "hlvx.wu"), 4),
    **dict.fromkeys(("ld", "fld", "lr.d", "hlv.d"), 8),
    **_UPDATED,
}
STORED = {
    "sb": 1, "hsv.b": 1, "sh": 2, "hsv.h": 2, "sw": 4, "fsw": 4, "sc.w": 4, "hsv.w": 4,
    "sd": 8, "fsd": 8, "sc.d": 8, "hsv.d": 8, "cbo.zero": CACHE_BLOCK, **_UPDATED,
}  # fmt: skip

_IMPLIED_READS = {
    **dict.fromkeys((*POPS, "cm.push"), 1 << SP),
    "cm.mvsa01": 1 << A0 | 1 << A1,
    "ecall": ARGUMENTS | 1 << T0,  # RV32E has no a7, and numbers its calls in t0
    "ebreak": 1 << A0 | 1 << A1,  # a semihosting request
    "mop.1": 1 << RA,  # c.sspush under Zicfiss
    "mop.5": 1 << T0,  # c.sspopchk
}
_IMPLIED_WRITES = {
    **dict.fromkeys((*POPS, "cm.push"), 1 << SP),
    "cm.popretz": 1 << SP | 1 << A0,
    "cm.mva01s": 1 << A0 | 1 << A1,
    "cm.jalt": 1 << RA,
    "ecall": 1 << A0 | 1 << A1,  # a handler or a debugger may return results
    "ebreak": 1 << A0,
}


def flow_of(name: str, values: dict[str, int]) -> Flow:
    if name in _WITHOUT_LINK and values["d"] == ZERO:
        return _WITHOUT_LINK[name]
    return FLOWS.get(name, Flow.NEXT)


def registers_written(name: str, values: dict[str, int]) -> int:
    mask = 1 << values.get("d", ZERO) | 1 << values.get("h", ZERO) | _IMPLIED_WRITES.get(name, 0)
    return (mask | values["r"] if name in POPS else mask) & ~1


def _registers_read(name: str, values: dict[str, int]) -> int:
    mask = 1 << values.get("n", ZERO) | 1 << values.get("m", ZERO) | _IMPLIED_READS.get(name, 0)
    return (mask | values["r"] if name == "cm.push" else mask) & ~1


def _push_or_pop(name: str, values: dict[str, int], xlen: int) -> Access:
    """The access of cm.push or cm.pop. The registers lie at the top of the frame, with ra lowest."""
    registers, store = tuple(bits(values["r"])), name == "cm.push"
    size, adjustment = len(registers) * xlen // 8, values["i"]
    return Access(store, SP, (0 if store else adjustment) - size, size, registers, writeback=adjustment)


def _access(name: str, values: dict[str, int], xlen: int) -> Access | None:
    """The instruction's load or store, if it has one. An atomic update counts as a store of m. It also loads d."""
    if name in POPS or name == "cm.push":
        return _push_or_pop(name, values, xlen)
    store, floating = name in STORED, name.startswith("f")
    if not store and name not in LOADED:
        return None
    stored, loaded = ("t", "f") if floating else ("m", "d")
    return Access(
        store=store,
        base=values["n"],
        offset=values.get("i", 0),
        size=STORED[name] if store else LOADED[name],
        registers=(values.get(stored if store else loaded, ZERO),),
        floating=floating,
        unprivileged=name.startswith("h"),
        exclusive=name.startswith(("lr.", "sc.")),
    )


def describe(form: Form, values: dict[str, int], word: int, xlen: int) -> Instruction:
    """The instruction, with all its effects, for a word that matches `form` with these operands."""
    name = form.name
    return Instruction(
        name=name,
        size=form.size,
        code=word.to_bytes(form.size, "little"),
        syntax=form.syntax,
        operands=values,
        sets_flags=False,
        flow=flow_of(name, values),
        access=_access(name, values, xlen),
        reads=_registers_read(name, values),
        writes=registers_written(name, values),
        d=values.get("d", NO_REGISTER),
        n=values.get("n", NO_REGISTER),
        m=values.get("m", NO_REGISTER),
        imm=values.get("i"),
    )
