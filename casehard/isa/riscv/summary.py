"""RV32 and RV64, as an audit sees them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, cached_property

from casehard.isa import summary as trait
from casehard.isa.instruction import Flow
from casehard.isa.printer import CACHED_ENCODINGS, Line, unknown
from casehard.isa.riscv import text
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import first_encoding, matcher
from casehard.isa.riscv.effects import FLOWS, LOADED, POPS, STORED, TRAP_RETURNS, flow_of, registers_written
from casehard.isa.riscv.forms import Form, forms_of
from casehard.isa.riscv.registers import CSR_NUMBERS, LINKS, RA, SP, T0, ZERO, csr_is_privileged
from casehard.isa.summary import InstructionSet, Summary

_REMEMBERED = 2 * CACHED_ENCODINGS
_LINK_MASK = 1 << RA | 1 << T0
_DIRECT = frozenset(name for name, flow in FLOWS.items() if flow in (Flow.BRANCH, Flow.CALL))
_INTERRUPT_MASKS = frozenset(CSR_NUMBERS[name] for name in ("mie", "mieh", "sie", "sieh"))
_PROTECTION = frozenset(
    number for name, number in CSR_NUMBERS.items() if name.startswith(("pmp", "mseccfg", "satp", "vsatp", "hgatp"))
)
# Each leaves its first source as it is when the second is zero, and the first three the reverse too.
_COMMUTING = frozenset({"add", "or", "xor"})
_COPIES = _COMMUTING | {"addi", "ori", "xori", "sub", "sll", "srl", "sra", "slli", "srli", "srai"}
_FIXED_TRAITS = {
    **dict.fromkeys(TRAP_RETURNS, trait.RETURNS | trait.CHANGES_MODE),
    "cm.popret": trait.RETURNS, "cm.popretz": trait.RETURNS, "cm.pop": trait.LOADS, "cm.push": trait.STORES,
    "cm.mva01s": trait.MOVES, "cm.mvsa01": trait.MOVES,
}  # fmt: skip
_PRIVILEGED_EXTENSIONS = frozenset({"privileged", "h", "sdext", "smrnmi", "svinval"})


def _memory_traits(name: str, values: dict[str, int]) -> int:
    on_stack, traits = values["n"] == SP, 0
    if name in STORED:
        traits = trait.STORES if on_stack else trait.STORES | trait.WRITES
    if name in LOADED and not on_stack:
        return traits | trait.READS
    return traits | trait.LOADS if name in LOADED and values.get("d") else traits


def _csr_traits(name: str, values: dict[str, int]) -> int:
    csr = values["c"]
    if not csr_is_privileged(csr):
        return 0
    writes = name.startswith("csrrw") or values.get("n") or values.get("i")
    if not writes or csr in _INTERRUPT_MASKS:
        return trait.PRIVILEGED
    return trait.PRIVILEGED | trait.CHANGES_MODE | (trait.SETS_PROTECTION if csr in _PROTECTION else 0)


def _copies(name: str, values: dict[str, int]) -> bool:
    """Whether the instruction only copies one register to another."""
    source, other = values["n"], values["m"] if "m" in values else values["i"]
    if source == ZERO and name in _COMMUTING:
        source, other = other, source
    return not other and ZERO != source != values["d"] != ZERO


def _traits(form: Form, values: dict[str, int]) -> int:
    """The traits of an instruction with these operands."""
    name = form.name
    traits = _FIXED_TRAITS.get(name, 0)
    if name in _COPIES:
        traits = trait.MOVES if _copies(name, values) else 0
    elif name in LOADED or name in STORED:
        traits = _memory_traits(name, values)
    elif "c" in values:
        traits = _csr_traits(name, values)
    elif name == "jalr" and values["n"] in LINKS:
        traits = trait.RETURNS | trait.VIA_LINK if values["d"] == ZERO else trait.VIA_LINK
    elif name in POPS and values["r"] != 1 << RA:
        traits |= trait.LOADS
    if form.extension in _PRIVILEGED_EXTENSIONS:
        traits |= trait.PRIVILEGED
    if registers_written(name, values) & _LINK_MASK:
        traits |= trait.SETS_LINK
    if values.get("d") == SP and not (name == "addi" and values["n"] == SP):
        traits |= trait.PIVOTS
    return traits


@cache
def _plain_summary(form: Form, traits: int) -> Summary:
    """The summary of an instruction that does not branch. Most encodings share one of a few hundred."""
    return Summary(form.size, form.name, Flow.NEXT, traits)


def _byte_class(form: Form, index: int) -> bytes:
    """The inside of a character class, for what that byte of the form can be."""
    mask, value = form.mask >> 8 * index & 0xFF, form.value >> 8 * index & 0xFF
    return re.escape(bytes(byte for byte in range(256) if byte & mask == value)) if mask else b"\\x00-\\xff"


class _RiscV:
    """The summaries and lines for one core, cached by encoding."""

    def __init__(self, core: Core) -> None:
        self.alignment = core.alignment
        self._core, self._match = core, matcher(core)
        self._summaries: dict[bytes, Summary | None] = {}
        self._lines: dict[bytes, str | Line] = {}  # plain text where it can be, which the collector need not visit

    @cached_property
    def _ending(self) -> re.Pattern[bytes]:
        """A pattern that finds the indirect transfers.

        It consumes one byte, since instructions overlap, and starts with a class, which `re` finds quickly.
        """
        forms = [form for form in forms_of(self._core) if FLOWS.get(form.name) in trait.INDIRECT]
        classes = [[_byte_class(form, index) for index in range(form.size)] for form in forms]
        choices = (b"(?<=[%s])(?=[%s])" % (first, b"][".join(rest)) for first, *rest in classes)
        return re.compile(b"[%s](?:%s)" % (b"".join(first for first, *_ in classes), b"|".join(choices)))

    def jumps(self, data: bytes) -> Iterator[int]:
        for offset in range(0, len(data) - 1, self.alignment):
            is_compressed_jump = data[offset] & 3 == 1 and data[offset + 1] & 0x60 == 0x20  # c.j or c.jal
            if is_compressed_jump or data[offset] & 0x7F == 0x6F:  # jal
                yield offset

    def endings(self, data: bytes) -> list[int]:
        return [offset for found in self._ending.finditer(data) if not (offset := found.start()) % self.alignment]

    def summarize(self, code: bytes) -> Summary | None:
        code = first_encoding(code)
        if code not in self._summaries:
            self._learn(code)
        return self._summaries[code]

    def listing(self, code: bytes, address: int) -> list[str]:
        lines, offset, known = [], 0, self._lines
        while offset < len(code):
            encoding = code[offset : offset + (4 if code[offset] & 3 == 3 else 2)]
            if encoding not in known:
                self._learn(encoding)
            line = known[encoding]
            if not isinstance(line, str):
                line = line.at(address + offset, self._core.xlen)
            lines.append(line)
            offset += len(encoding)
        return lines

    def _learn(self, code: bytes) -> None:
        """Caches an encoding's summary and text.

        Printing at once costs less than keeping the operands, or decoding twice.
        """
        if len(self._summaries) >= _REMEMBERED:
            self._summaries.clear()
            self._lines.clear()
        found = self._match(code)
        if found is None:
            self._summaries[code], self._lines[code] = None, unknown(code).text
            return
        form, values = found
        name, line, distance = form.name, text.render(form, values), None
        if name in _DIRECT:
            distance = values["i"]
            self._lines[code] = Line(line.rpartition(" ")[0], distance)
        else:
            self._lines[code] = line
        if name in FLOWS:
            flow = flow_of(name, values)
            self._summaries[code] = Summary(form.size, name, flow, _traits(form, values), flow is Flow.BRANCH, distance)
        else:
            self._summaries[code] = _plain_summary(form, _traits(form, values))


@cache
def _for_core(core: Core) -> InstructionSet:
    known = _RiscV(core)
    return InstructionSet(
        name=f"rv{core.xlen}",
        alignment=core.alignment,
        endings=known.endings,
        jumps=known.jumps,
        summarize=known.summarize,
        listing=known.listing,
        vocabulary=text.vocabulary,
    )


def instruction_set(xlen: int, isa: str | None = None) -> InstructionSet:
    """The instruction set for audits. `isa` is the string in an ELF file's attributes, where it has one."""
    return _for_core(Core.from_isa_string(xlen, isa))
