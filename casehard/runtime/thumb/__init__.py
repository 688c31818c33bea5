"""The routines that run privileged or handle raw code addresses, which no local rule could prove safe.

They are trusted instead, and tested under QEMU. The verifier accepts each only byte for byte, with
parameters that it checks. The passes emit these same listings.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from string import Template

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.items import Item, parse
from casehard.isa.thumb.registers import IP, NAMES
from casehard.isa.thumb.sequences import add_constant, is_immediate
from casehard.isa.thumb.system import CHECKED_REGISTERS, INDEXED_REGISTERS
from casehard.model.exempt import external_in
from casehard.model.memory import VIOLATION_MAGIC, MemoryMap
from casehard.model.privileged import ROUTINE as ARGUMENT_CHECK
from casehard.model.privileged import windows_in
from casehard.model.ranges import Range
from casehard.runtime.thumb.tasks import TaskParts

CAUSES = ("store", "call", "jump", "stack", "context", "longjmp", "mpu", "trap", "tasks")  # numbered from 1
HALT, RESET, SEMIHOST, HOOK = range(4)
LABEL_BASE = 0xDE00_DE00  # two `udf`, whose shared number makes the label
RECORDS_HEADER, RECORD_SIZE, FRAME_COPY_SIZE = 12, 48, 36
CHECKS = {f"check_{NAMES[register]}": register for register in range(IP + 1)}
TABLES = ("boot_table", "lookup_table", "resume_table")
ALIASES = ("firmware_reset", "violation_hook")
WRITABLE_ADDRESS, WRITABLE_SIZE, WRITABLE_TEMPORARY = WRITABLE_REGISTERS = (4, 5, 6)
_SINGLE_ACCESS = re.compile(r"^\s*((?:ldr|str)[bh]?)(?= \w+, \[)", re.MULTILINE)

_TO_VIOLATION = re.compile(r"^\s*b (violation_(?:call|store|context))\s*$", re.MULTILINE)
Parameters = Mapping[str, int]


def label_word(number: int) -> int:
    return LABEL_BASE | number * 0x0001_0001


@cache
def _source(name: str) -> Template:
    return Template(files(__package__).joinpath(f"{name}.s").read_text(encoding="utf-8"))


def fill(name: str, values: Parameters, **text: str) -> str:
    code = "\n".join(line.partition("@")[0] for line in _source(name).template.splitlines())
    return Template(code).substitute(values, **text) + "\n"


def _variant(name: str, core: Core) -> str:
    return f"narrow_{name}" if core.is_armv6m else name


def windows(values: Parameters) -> list[Range]:
    """What the routine `writable` opens, beside the system registers, in the order of its tests."""
    return [Range(values[f"start_{number}"], values[f"end_{number}"]) for number in range(values["count"])]


def wipe(start: int, end: int) -> str:
    return fill("wipe_shadow", {"shadow_start": start, "shadow_end": end})


def _writable(values: Parameters, parts: TaskParts | None) -> str:
    tests = (
        fill("writable", {"start": span.start, "end": span.end}) for span in (*windows(values), *CHECKED_REGISTERS)
    )
    no_wrap = ["adds r5, r5, r4", "blo unwrapped", "b violation_store", "unwrapped:"]  # only `b` reaches far flash
    return "\n".join([*no_wrap, *tests, parts.foreign_stacks() if parts else "b violation_store"])


def _boot(values: Parameters, core: Core, parts: TaskParts | None) -> str:
    on_missing = "violation_mpu" if values["reports"] else "missing"
    probe = fill("probe_mpu", values, on_missing=on_missing) if values["regions"] else ""
    shadow = fill("wipe_shadow", values) if values["shadow_end"] else ""
    table = wipe(parts.values["tasks"], parts.values["tasks_end"]) if parts else ""
    return probe + shadow + table + fill(_variant("boot", core), values)


def _check(register: int, values: Parameters) -> str:
    scratch, label = "r0" if register == IP else "ip", values["label"]
    compare = f"cmp {scratch}, #{label}"
    if not is_immediate(label):
        compare = f"eor {scratch}, {scratch}, #{label ^ LABEL_BASE}\ncmp {scratch}, #{LABEL_BASE}"
    return fill(
        "check",
        values,
        target=NAMES[register],
        scratch=scratch,
        save="push {r0}" if register == IP else "",
        restore="pop {r0}" if register == IP else "",
        subtract_base="\n".join(add_constant(scratch, NAMES[register], -values["base"])),
        compare_label=compare,
    )


def _lookup(values: Parameters, core: Core) -> str:
    if values["enforced"] and not values["count"] and not external_in(values):
        return "b violation_call"
    tests = "\n".join(
        f"ldr r0, ={-span.start}\nadd r0, r0, ip\nldr r1, ={span.size}\ncmp r0, r1\nblo go"
        for span in external_in(values)
    )
    on_missing = "violation_call" if values["enforced"] else "go"
    return fill(_variant("lookup", core), values, on_missing=on_missing, external_tests=tests)


def _filter(core: Core) -> str:
    unpushed = "tst r2, #0x100000\nbne too_deep" * core.stack_limits  # STKOF
    select = (f"mov ip, r{number}\ncmp r1, #{number}\nbeq store" for number in range(4, 11))
    windows = (f".word {span.start}\n.word {span.end}" for span in INDEXED_REGISTERS)
    parts = {"select_register": "\n".join([*select, "mov ip, r11"]), "open_registers": "\n".join(windows)}
    return fill("filter", {}, refuse_unpushed_frame=unpushed, **parts)


def _violation(values: Parameters, core: Core, parts: TaskParts | None) -> str:
    tokens = f"movs r4, r0\n{fill('wipe_shadow', values)}movs r0, r4\n" if values.get("shadow_end") else ""
    actions = {
        HALT: "",
        RESET: fill("action_reset", values),
        SEMIHOST: fill(
            _variant("action_semihost", core), values, causes="\\n\\0".join(CAUSES[: 7 + 2 * bool(parts)]) + "\\n"
        ),
        HOOK: f"{tokens}{parts.before_hook() if parts else ''}bl violation_hook",
    }
    record = fill("record", values, mark=str(VIOLATION_MAGIC)) if "record" in values else ""
    return fill("violation", values, action=actions[values["action"]], record=record)


def _enter(values: Parameters, core: Core, parts: TaskParts | None) -> str:
    last_frame = values["records_end"] - FRAME_COPY_SIZE
    bounds = {"last_frame": last_frame, "last_record": last_frame - RECORD_SIZE}
    bounds |= {"stack_start": parts.values["main_floor"]} if parts else {}
    # On ARMv8-M the firmware's own stack limit can keep the core from pushing a frame.
    may_fault = core.checks or core.stack_limits
    first = fill("stacking_fault", {}) if may_fault and not core.is_armv6m else ""
    hooks = parts.in_enter() if parts else dict.fromkeys(("room_for_mark", "save_mark", "first_link", "locate"), "")
    hooks |= {"one_frame": "b saved" * bool(values.get("one_frame"))}  # external handlers have no record
    return first + (parts.quick_enter() if parts else "") + fill(_variant("enter", core), {**values, **bounds}, **hooks)


def _leave(values: Parameters, core: Core, parts: TaskParts | None) -> str:
    alone = {"compare_frame": "cmp r4, sp", "cause": "", "restore_mark": "", "free_mark": ""}
    final = "b refuse" * bool(values.get("final_faults"))
    leave = fill(_variant("leave", core), values, after_hard_fault=final, **(parts.in_leave() if parts else alone))
    return (parts.swap() if parts else "") + leave


def _resume(values: Parameters, core: Core, parts: TaskParts | None) -> str:
    """The guard has no shadow to wipe."""
    register = "r3" if core.is_armv6m else "r1"
    floor = parts.floor("r1") if parts else f"ldr r1, ={values['stack_start']}"
    top = parts.top(register) if parts else f"ldr {register}, ={values['stack_top']}"
    return f"{floor}\ncmp sp, r1\nblo refuse\n" + fill(_variant("resume", core), values, top=top)


def _argument(values: Parameters) -> str:
    pointer, source = {number: f"r{number}" for number in range(4)}[values["pointer"]], values["size_from"]
    tests = (
        f"ldr r4, ={span.start}\ncmp {pointer}, r4\nblo past_{n}\n"
        f"ldr r4, ={span.end}\ncmp r5, r4\nbls inside\npast_{n}:"
        for n, span in enumerate(windows_in(dict(values)))
    )
    size = f"movs r5, r{source - 1}" if source else f"ldr r5, ={values['size']}"
    return fill("argument", {}, pointer=pointer, size_into_r5=size, tests="\n".join(tests))


def _listing(name: str, values: Parameters, core: Core, memory: MemoryMap) -> str:
    parts = TaskParts(memory, memory.tasks, core, fill) if memory.tasks else None
    if name in CHECKS and core.is_armv6m:
        return fill({"check_ip": "narrow_check"}[name], values)
    if name in CHECKS:
        return _check(CHECKS[name], values)
    if name.removeprefix("violation_") in CAUSES:
        return f"mov r1, lr\nmovs r0, #{CAUSES.index(name.removeprefix('violation_')) + 1}\nb violation"
    if name == "restart":
        return parts.restart(wipe) if parts else fill(name, values, wipe=fill("wipe_shadow", values))
    if parts and name in ("switch", "task_start"):
        return parts.switch() if name == "switch" else fill(name, {})
    if name == ("writable" if core.checks else "filter"):
        isolating = parts if memory.tasks and memory.tasks.isolated else None
        return _writable(values, isolating) if core.checks else _filter(core)
    if name.startswith(ARGUMENT_CHECK):
        return _argument(values)
    if name == "lookup":
        return _lookup(values, core)
    listings = {"boot": _boot, "enter": _enter, "leave": _leave, "resume": _resume, "violation": _violation}
    return listings[name](values, core, parts)


def routine(name: str, values: Parameters, core: Core, memory: MemoryMap) -> list[Item]:
    """Raises KeyError for an unknown name or a missing parameter."""
    listing = _listing(name, values, core, memory)
    if core.checks and not core.is_armv6m:  # the firmware's own MPU can make any access fault, and its handler step on
        listing = _SINGLE_ACCESS.sub(r"\1.w", listing)
    if core.is_armv6m:  # a `b` would become a `bl`, and lose the place in lr
        listing = _TO_VIOLATION.sub(r"ldr r0, =\1+1\nbx r0", listing)
    return parse(listing)
