"""The RISC-V routines that run privileged or handle raw code addresses, which no local rule could prove safe.

They are trusted instead, and tested under QEMU. The verifier accepts each only byte for byte, with parameters that it
checks.
"""

from __future__ import annotations

from casehard.isa.riscv.core import Core
from casehard.isa.riscv.items import Item, parse
from casehard.isa.riscv.machine import MOST_PMP_ENTRIES, TRAP, PmpEntry
from casehard.isa.riscv.registers import NAMES, NUMBERS, SP, ZERO
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.runtime.contract import MOST_WINDOWS, RISC_V_CAUSES
from casehard.runtime.listing import Role, Target, listings_in, role_of
from casehard.runtime.riscv.records import Record
from casehard.runtime.tasks import facts_of
from casehard.runtime.template import Parameters, Values

TABLES = ("lookup_table", "resume_table", "trap_table")
IN_TRAP = "_in_trap"  # ends the name of a violation whose place is in mepc
STORE_CHECK = "check_store_"  # and its registers: first byte, last byte, link and scratch


def label_bytes(label: int) -> bytes:
    """Returns what stands before a pin. The first half traps, and the check compares the rest."""
    return TRAP + label.to_bytes(2, "little")


def handler_preamble(xlen: int) -> str:
    """Returns a handler's first instructions, which reload the two registers that `enter` could not."""
    return f"lx t0, {Record.T0 * xlen // 8}(sp)\nlx sp, {Record.SP * xlen // 8}(sp)"


def pmp_entries(values: Parameters) -> list[PmpEntry]:
    """Returns the entries that the boot stub with these parameters sets."""
    count = min(values["entries"], MOST_PMP_ENTRIES)
    return [PmpEntry(values[f"end{number}"] & ~3, values[f"config{number}"] & 0xFF) for number in range(count)]


def windows(values: Parameters) -> list[Range]:
    """Returns what the store check with these parameters opens."""
    count = min(values["windows"], MOST_WINDOWS)
    return [Range(values[f"start{number}"], values[f"end{number}"]) for number in range(count)]


def store_check_registers(name: str) -> list[int]:
    """Returns the four registers in the name of a store check. Raises KeyError unless they can serve."""
    registers = [NUMBERS[part] for part in name.removeprefix(STORE_CHECK).split("_")]
    if len(registers) != 4 or len(set(registers) - {ZERO, SP}) != 4:
        raise KeyError(name)
    return registers


def _facts_in(name: str) -> Values:
    """Returns what a routine's name says: the registers of a store check, or the cause of a violation."""
    if role_of(name) is Role.STORE_CHECK:
        registers = (NAMES[number] for number in store_check_registers(name))
        return dict(zip(("first", "last", "link", "scratch"), registers, strict=True))
    if (cause := name.removeprefix("violation_").removesuffix(IN_TRAP)) in RISC_V_CAUSES:
        return {"cause": RISC_V_CAUSES.index(cause) + 1, "in_trap": name.endswith(IN_TRAP)}
    return {}


def target(xlen: int, memory: MemoryMap) -> Target[Item]:
    """Returns the routines for an image with registers of this width and this memory map."""
    facts = facts_of(memory) | {"word": xlen // 8}
    return Target(
        listings_in("riscv"),
        lambda name: {**facts, **_facts_in(name)},
        lambda assembly, parameters: parse(assembly, Core.least(xlen, bool(parameters["compressed"]))),
    )
