"""The routines that run privileged or handle raw code addresses, which no local rule could prove safe.

They are trusted instead, and tested under QEMU. The verifier accepts each only byte for byte, with
parameters that it checks. The passes emit these same listings.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.resources import files
from string import Template

from casehard.isa.riscv.arithmetic import signed
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.items import Align, Item, Slots, parse
from casehard.isa.riscv.machine import MOST_PMP_ENTRIES, MPP, MPRV, TRAP, PmpEntry
from casehard.isa.riscv.registers import A0, A1, GP, NAMES, NUMBERS, SP, T0, ZERO
from casehard.model.exempt import external_in
from casehard.model.memory import VIOLATION_MAGIC, MemoryMap
from casehard.model.privileged import ROUTINE as ARGUMENT_CHECK
from casehard.model.privileged import windows_in
from casehard.model.ranges import Range
from casehard.runtime.riscv import tasks
from casehard.runtime.riscv.tasks import TaskParts

CAUSES = ("store", "call", "jump", "stack", "context", "longjmp", "pmp", "trap", "tasks")  # numbered from 1
HALT, RESET, SEMIHOST, HOOK = range(4)
TABLES = ("lookup_table", "resume_table", "trap_table")
ALIASES = ("firmware_reset", "violation_hook")
IN_TRAP = "_in_trap"  # ends the name of a violation whose place is in mepc
STORE_CHECK = "check_store_"  # and its registers: first byte, last byte, link and scratch
# In words. The records start with the first free byte, and what the firmware takes for mtvec and mscratch.
MTVEC_WORD, MSCRATCH_WORD, HEADER_WORDS = 1, 2, 4
RECORD_WORDS = 34  # mepc, x1 to x31, mcause and mstatus
_MOST_ROWS = 256

Parameters = Mapping[str, int]


def record_words(has_tasks: bool) -> int:
    return tasks.RECORD_WORDS if has_tasks else RECORD_WORDS


def label_bytes(label: int) -> bytes:
    """The first half traps, and the check compares the rest."""
    return TRAP + label.to_bytes(2, "little")


def handler_preamble(xlen: int) -> str:
    return f"lx t0, {T0 * xlen // 8}(sp)\nlx sp, {SP * xlen // 8}(sp)"


def pmp_entries(values: Parameters) -> list[PmpEntry]:
    count = min(values["entries"], MOST_PMP_ENTRIES)
    return [PmpEntry(values[f"end{number}"] & ~3, values[f"config{number}"] & 0xFF) for number in range(count)]


def windows(values: Parameters) -> list[Range]:
    return [
        Range(values[f"start{number}"], values[f"end{number}"]) for number in range(min(values["windows"], _MOST_ROWS))
    ]


def store_check_registers(name: str) -> list[int]:
    registers = [NUMBERS[part] for part in name.removeprefix(STORE_CHECK).split("_")]
    if len(registers) != 4 or len(set(registers) - {ZERO, SP}) != 4:
        raise KeyError(name)
    return registers


@cache
def _source(name: str) -> Template:
    text = files(__package__).joinpath(f"{name}.s").read_text(encoding="utf-8")
    return Template("\n".join(line.partition("#")[0] for line in text.splitlines()) + "\n")


class _Listings:
    def __init__(self, values: Parameters, xlen: int, memory: MemoryMap) -> None:
        self._values, self._xlen, self._width = values, xlen, xlen // 8
        record, self._plan = record_words(memory.tasks is not None), memory.tasks
        words = {"mtvec": MTVEC_WORD, "mscratch": MSCRATCH_WORD, "header": HEADER_WORDS, "record": record}
        words |= {
            "width": 1,
            "cause": 32,
            "status": 33,
            "previous_t0": T0 - record,
            "previous_sp": SP - record,
        }
        words |= {f"x{number}": number for number in range(32)}
        self._known = {**values, **{name: count * self._width for name, count in words.items()}, "mprv": MPRV}
        self.tasks: TaskParts | None = None
        if memory.tasks:
            self._known |= tasks.parameters(memory, memory.tasks, xlen)
            self.tasks = TaskParts(memory.tasks, self._width, bool(values.get("confined")), self._fill, self._text)

    def _text(self, listing: str) -> str:
        return Template(listing).substitute(self._known)

    def _fill(self, name: str, **more: object) -> str:
        return _source(name).substitute(self._known, **more)

    def _if_confined(self, text: str, otherwise: str = "") -> str:
        """Under the PMP, the firmware's accesses are made as if from user mode."""
        return text if self._values["confined"] else otherwise

    def _set_gp(self) -> str:
        return f"li gp, {self._values['gp']}" if self._values["gp"] else ""

    def _wipe(self) -> str:
        return self._fill("wipe_shadow") if self._values["shadow_end"] else ""

    def _window(self) -> dict[str, str]:
        return {"open": self._if_confined("csrrw t0, mstatus, zero"), "close": self._if_confined("csrw mstatus, t0")}

    def _each(self, line: str, registers: list[int]) -> str:
        return "\n".join(line.format(NAMES[number], number * self._width) for number in registers)

    def _pmp_writes(self) -> Iterator[tuple[str, int]]:
        entries = pmp_entries(self._values)
        yield from ((f"pmpaddr{number}", entry.end >> 2) for number, entry in enumerate(entries))
        for first in range(0, len(entries), self._width):
            configs = bytes(entry.config for entry in entries[first : first + self._width])
            yield f"pmpcfg{first // 4}", int.from_bytes(configs, "little")

    def boot(self) -> str:
        values, set_pmp = self._values, ""
        if values["confined"]:
            write = "li t0, {1}\ncsrw {0}, t0\ncsrr t1, {0}\nbne t0, t1, missing"
            writes = "\n".join(write.format(*pair) for pair in self._pmp_writes())
            set_pmp = self._fill("set_pmp", write_entries=writes, mprv_and_mpp=MPRV | MPP)
        return self._fill(
            "boot",
            privilege_bits=MPRV | MPP | 8,
            set_gp=self._set_gp(),
            trap_entry=("trap", "enter", "vectors")[min(values["dispatch"], 2)],
            set_mode="addi t1, t1, 1" * (values["dispatch"] >= 2),
            wipe=self._wipe(),
            first_task=self.tasks.in_boot() if self.tasks else "",
            set_pmp=set_pmp,
        )

    def _classify(self) -> str:
        # In a lower mode, a violation's first instruction traps.
        from_lower_mode = "la a4, violation\ncsrr a5, mepc\nbeq a4, a5, violation"
        too_deep = f"li a4, {self._values['stack_start']}\nbltu s0, a4, violation_stack"
        return self._if_confined(self._fill("classify"), f"{from_lower_mode}\n{too_deep}")

    def trap(self) -> str:
        """For firmware that has no handler."""
        return f".balign 4\nmv s0, sp\ncsrr a2, mcause\ncsrr a3, mstatus\n{self._classify()}\nj violation_trap"

    def enter(self) -> str:
        return self._fill(
            "enter",
            alignment=max(4, min(self._values["alignment"], 256)),
            save_registers=self._each("sx {}, {}(sp)", [number for number in range(1, 32) if number != SP]),
            classify=self._classify(),
            own_stack=self.tasks.in_enter() if self.tasks else "",
            last_record=self._values["records_end"] - 2 * self._known["record"],
            drop_privilege=self._if_confined(f"li a3, {MPP}\ncsrc mstatus, a3"),
            set_gp=self._set_gp(),
            reload_registers=self._each(
                "lx {}, {}(sp)", [NUMBERS[name] for name in ("s0", "a1", "a2", "a3", "a4", "a5")]
            ),
        )

    def leave(self) -> str:
        apart = (SP, T0, A0, A1, *[GP] * bool(self._values["gp"]))
        same_mode = f"lx t0, {33 * self._width}(sp)\nxor t0, t0, t1\nli t1, {MPP}\nand t0, t0, t1\nbnez t0, refuse"
        return self._fill(
            "leave",
            compare_registers=self._each(
                "lx t0, {1}(sp)\nbne t0, {0}, refuse", [n for n in range(1, 32) if n not in apart]
            ),
            # Illegal, breakpoint, misaligned and system calls. Only our own PMP is sure to let the shadow be read.
            skippable=0xB5C | 0x20 * bool(self._values["confined"]),
            restore_mark=self.tasks.in_leave() if self.tasks else "",
            compare_mode=self._if_confined("", same_mode),
            return_to_machine_mode=self._if_confined(f"li t0, {MPP}\ncsrs mstatus, t0"),
        )

    def check(self) -> str:
        values = self._values
        by_label = self._fill("check", minus_label=-signed(values["label"], 16)) if values["size"] else ""
        return (
            by_label
            + (self._fill("lookup") if values["count"] else "")
            + "".join(
                f"li t2, {span.start}\nsub t2, t1, t2\nli t3, {span.size}\nbgeu t2, t3, not_{n}\njr t1\nnot_{n}:\n"
                for n, span in enumerate(external_in(values))
            )
            + ("j violation_call" if values["enforced"] else "jr t1")
        )

    def resume(self) -> str:
        distance = self._values["shadow_start"] - self._values["stack_start"]
        alone = {
            "lowest": self._text("li t3, $stack_start"),
            "highest": self._text("li t4, $stack_top"),
            "same_stack": "",
        }
        bounds = self.tasks.in_resume() if self.tasks else alone
        return self._fill("resume", distance=distance, misaligned=self._width - 1, **self._window(), **bounds)

    def restart(self) -> str:
        if not (self.tasks and self._plan):
            return self._fill("restart", only_main="", wipe=self._wipe(), **self._window())
        shadow = self._plan.main_stack.shifted(self._known["distance"])
        wipe = self._fill("wipe_shadow", shadow_start=shadow.start, shadow_end=shadow.end) * self._plan.has_tokens
        main = {"only_main": self.tasks.in_restart(), "stack_start": self._known["main_floor"]}
        return self._fill("restart", wipe=wipe, **main, **self._window())

    def for_tasks(self, name: str, parts: TaskParts) -> str:
        if name in ("drop_stack", "leave_main"):
            return parts.drop_stack(max(4, min(self._values["alignment"], 256)), by_function=name == "leave_main")
        if name == "switch":
            return parts.switch(self._set_gp())
        return parts.start() if name == "start" else self._fill(name)

    def _action(self) -> str:
        action = self._values["action"]
        if action == SEMIHOST:
            status = [0x20026, 86] if self._xlen == 32 else [0x20026, 0, 86, 0]
            words, causes = "\n".join(f".word {number}" for number in status), CAUSES[: 8 + bool(self.tasks)]
            return self._fill("action_semihost", exit_status=words, causes="\\n\\0".join(causes) + "\\n")
        if action == HOOK:
            more = {"no_pmp": CAUSES.index("pmp") + 1, "confined": MPRV * bool(self._values["confined"])}
            wipe = self._wipe() + (self.tasks.before_hook() if self.tasks else "")
            return self._fill("action_hook", set_gp=self._set_gp(), wipe=wipe, **more)
        return {HALT: ""}[action]

    def violation(self) -> str:
        record = self._fill("record", mark_word=signed(VIOLATION_MAGIC, 32)) if "records_end" in self._values else ""
        return self._fill("violation", keep_record=record, action=self._action())

    def check_store(self, name: str) -> str:
        """Goes back if the bytes from the first register to the second lie in one window."""
        first, last, link, scratch = (NAMES[number] for number in store_check_registers(name))
        tests = (
            f"li {scratch}, {span.start}\nbltu {first}, {scratch}, beyond{number}\n"
            f"li {scratch}, {span.end}\nbltu {last}, {scratch}, allowed\nbeyond{number}:"
            for number, span in enumerate(windows(self._values))
        )
        is_isolated = self._plan is not None and self._plan.isolated
        stacks = self.tasks.foreign_stacks(first, last, scratch) if self.tasks and is_isolated else ""
        return "\n".join(
            [
                f"bltu {last}, {first}, refuse",
                *tests,
                stacks,
                "refuse:",
                f"mv ra, {link}",
                "j violation_store",
                "allowed:",
                f"jr {link}",
            ]
        )


def _argument(values: Parameters) -> str:
    """Goes back to t0 only if the bytes from the pointer lie in one of the windows. It changes t1 and t2."""
    pointer, source = f"a{values['pointer']}", values["size_from"]
    lines = [f"mv t1, a{source - 1}" if source else f"li t1, {values['size']}", f"add t1, t1, {pointer}"]
    lines.append(f"bltu t1, {pointer}, refuse")
    for number, span in enumerate(windows_in(dict(values))):
        lines += [f"li t2, {span.start}", f"bltu {pointer}, t2, past{number}", f"li t2, {span.end}"]
        lines += ["bgeu t2, t1, inside", f"past{number}:"]
    return "\n".join([*lines, "refuse:", "mv ra, t0", "j violation_store", "inside:", "jr t0"])


def _in_trap(listing: str) -> str:
    return re.sub(r"\bviolation_\w+", rf"\g<0>{IN_TRAP}", listing)


def routine(name: str, values: Parameters, xlen: int, memory: MemoryMap) -> list[Item]:
    """Raises KeyError for an unknown name or a missing parameter."""
    core, listings = Core.least(xlen, bool(values["compressed"])), _Listings(values, xlen, memory)
    if name == "vectors":
        return [Align(256), Slots(("enter",) * min(values["slots"], _MOST_ROWS))]
    if name.startswith(ARGUMENT_CHECK):
        return parse(_argument(values), core)
    if listings.tasks and name in tasks.ROUTINES:
        return parse(_in_trap(listings.for_tasks(name, listings.tasks)), core)
    if name.startswith(STORE_CHECK):
        return parse(listings.check_store(name), core)
    if name.startswith("violation_") and (cause := name.removeprefix("violation_").removesuffix(IN_TRAP)) in CAUSES:
        place = "csrr ra, mepc\naddi ra, ra, 2\n" * name.endswith(IN_TRAP)
        return parse(f"{place}li a0, {CAUSES.index(cause) + 1}\nj violation", core)
    known: dict[str, Callable[[], str]] = {
        "boot": listings.boot, "trap": listings.trap, "enter": listings.enter, "leave": listings.leave,
        "check": listings.check, "resume": listings.resume, "restart": listings.restart,
        "violation": listings.violation,
    }  # fmt: skip
    return parse(_in_trap(known[name]()) if name in ("trap", "enter", "leave") else known[name](), core)
