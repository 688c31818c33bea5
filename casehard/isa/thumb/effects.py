"""What an instruction reads, writes and accesses, and where control goes next."""

from __future__ import annotations

from casehard.isa.instruction import NO_REGISTER, Access, Flow, Instruction, bits
from casehard.isa.thumb.forms import Form
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import ARGUMENTS, FLAGS, IP, LR, PC, SP, C, N, Z, flags_tested

TRAPS = (0xFE, 0xFF)  # `udf` numbers that compilers emit where control must not go on
_ARITHMETIC = frozenset({"add", "adc", "sub", "sbc", "rsb", "cmp", "cmn"})
_COMPARISONS = frozenset({"cmp", "cmn", "tst", "teq"})
_SHIFTS = frozenset({"lsl", "lsr", "asr", "ror", "rrx"})
_KEEP_DESTINATION = ("movt", "bfi", "bfc", "smlal", "smlsld", "umlal", "umaal")
_FLOWS = {
    "cbz": Flow.BRANCH, "cbnz": Flow.BRANCH, "bl": Flow.CALL, "bx": Flow.INDIRECT_JUMP, "bxns": Flow.INDIRECT_JUMP,
    "blx": Flow.INDIRECT_CALL, "blxns": Flow.INDIRECT_CALL, "tbb": Flow.TABLE, "tbh": Flow.TABLE,
    "svc": Flow.SYSTEM_CALL, "udf": Flow.TRAP,
}  # fmt: skip


def _multiple(form: Form, values: dict[str, int]) -> Access:
    """The access of an instruction with a register list: ldm, stm, push, pop and their floating-point forms."""
    name, floating = form.name, form.name[0] == "v"
    first, count = divmod(values.get("v", 0), 256)
    registers = tuple(range(first, first + count) if floating else bits(values["r"]))
    size, down = 4 * len(registers), name.endswith(("db", "push"))
    moves = "!" in form.source or "n" not in values
    return Access(
        store="st" in name or "push" in name,
        base=values.get("n", SP),
        offset=-size if down else 0,
        size=size,
        registers=registers,
        writeback=(-size if down else size) if moves else 0,
        floating=floating,
    )


def _access(form: Form, values: dict[str, int]) -> Access | None:
    """The instruction's load or store, if it has one."""
    name = form.name
    if name.removeprefix("v").startswith(("ldm", "stm", "push", "pop")):
        return _multiple(form, values)
    if name in ("vldr", "vstr"):
        number = values["v"]
        singles = (2 * number, 2 * number + 1) if "double" in form.source else (number,)
        return Access(name == "vstr", values["n"], values["i"], 4 * len(singles), singles, floating=True)
    if not name.startswith(("ld", "st")):
        return None
    registers = (values["t"], values["u"]) if "u" in values else (values["t"],)
    offset, after = values.get("i", 0), "], " in form.source
    return Access(
        store=name.startswith("st"),
        base=values["n"],
        offset=0 if after else offset,
        size={"b": 1, "h": 2, "d": 8}.get(name.removesuffix("t")[-1], 4),
        registers=registers,
        index=values.get("m", NO_REGISTER),
        shift=values.get("s", 0),
        writeback=offset if after or "!" in form.source else 0,
        unprivileged=name.endswith("t"),
        exclusive="ex" in name,
    )


def _flag_effects(name: str, form: Form, values: dict[str, int], word: int, sets_flags: bool) -> tuple[int, int]:
    """The masks of the flags that the instruction reads, and that it writes."""
    rotates_carry = name == "rrx" or (values.get("s") == 3 and "<s:shift>" in form.source)
    reads = C if rotates_carry or name in ("adc", "sbc") else 0
    if name in ("b", "it") and "c" in values:
        return flags_tested(it_conditions(values["c"])[0] if name == "it" else values["c"]), 0
    if name == "mrs" and values["k"] < 4:
        return FLAGS, 0
    if "nzcv" in form.source:
        return 0, FLAGS
    if not sets_flags:
        return reads, 0
    if name in _ARITHMETIC:
        return reads, FLAGS
    if name in _SHIFTS and "n" in values:  # a shift by a register that holds zero keeps the carry
        return C, N | Z | C
    rotated_constant = "<i:const>" in form.source and word & 0x0400_4000
    return reads, N | Z | (C if name in _SHIFTS or values.get("s") or rotated_constant else 0)


def _register_effects(form: Form, values: dict[str, int], access: Access | None) -> tuple[int, int]:
    """The masks of the core registers that the instruction reads, and that it writes."""

    def mask(keys: str) -> int:
        return sum({1 << values[key] for key in keys if key in values})

    reads, writes = mask("nma"), mask("dh")
    if form.name.startswith(_KEEP_DESTINATION):
        reads |= writes
    if access:
        moved = 0 if access.floating else sum({1 << register for register in access.registers})
        reads |= 1 << access.base | (moved if access.store else 0)
        writes |= (0 if access.store else moved) | (1 << access.base if access.writeback else 0)
    elif form.source.partition(" ")[2].startswith("<t>"):
        writes |= mask("tu")
    else:
        reads |= mask("tu")
    if form.name in ("svc", "bkpt"):  # a handler or a debugger takes arguments, and may return results
        reads |= ARGUMENTS | (1 << 7 | 1 << IP if form.name == "svc" else 0)
        writes |= ARGUMENTS if form.name == "svc" else 1
    return reads, writes | (1 << LR if form.name in ("bl", "blx", "blxns") else 0)


def describe(form: Form, values: dict[str, int], word: int, in_it: bool) -> Instruction:
    """The instruction, with all its effects, for a word that matches `form` with these operands."""
    name = "mov" if form.name == "movs" else form.name
    always_sets_flags = name in _COMPARISONS or form.name == "movs"
    sets_flags = always_sets_flags or bool(word & form.flag_bit) or (form.flags_outside_it and not in_it)
    access = _access(form, values)
    reads, writes = _register_effects(form, values, access)
    flags_read, flags_written = _flag_effects(name, form, values, word, sets_flags)
    flow = _FLOWS.get(name, Flow.INDIRECT_JUMP if writes >> PC & 1 else Flow.NEXT)
    if name == "b":
        flow = Flow.BRANCH if "c" in values else Flow.JUMP
    swapped = word if form.size == 2 else word >> 16 | (word & 0xFFFF) << 16
    return Instruction(
        name=name,
        size=form.size,
        code=swapped.to_bytes(form.size, "little"),
        syntax=form.syntax,
        operands=values,
        sets_flags=sets_flags,
        flow=flow,
        access=access,
        reads=reads | flags_read,
        writes=writes | flags_written,
        d=values.get("d", NO_REGISTER),
        n=values.get("n", NO_REGISTER),
        m=values.get("m", NO_REGISTER),
        imm=values.get("i"),
    )


def stops(instruction: Instruction) -> bool:
    """Whether this is a trap that no fault handler may step over."""
    return instruction.flow is Flow.TRAP and instruction.size == 2 and instruction.imm in TRAPS
