"""The routines that switch the MPU between tasks and the kernel, and the few instructions that lead to them.

Like the others, they are trusted, and accepted only byte for byte. All their values come from the policy and the
memory map. In a listing, `if NAME` and `unless NAME` keep or drop the lines up to `end`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from string import Template

from casehard.isa.thumb import mpu, system
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.items import Item, parse
from casehard.model.domains import INLINE_TRAPS, TRAPS, ServiceArgument
from casehard.model.memory import MemoryMap
from casehard.model.ranges import merged
from casehard.runtime import thumb as shared
from casehard.runtime.domains import layout as names
from casehard.runtime.domains.layout import GROUP, STATE, Layout, RowHeader

BOOT, ENTER, LEAVE, DISPATCH, GATE, CLOSE, GUARD, ARGUMENT = NAMES = tuple(
    f"domain_{name}" for name in ("boot", "enter", "leave", "dispatch", "gate", "close", "guard", "argument")
)
GUARD_HEAD = f"push {{r0, lr}}\nbl {GUARD}\npop {{r0, lr}}"
BEHIND_TRAP = 22  # how far into a service its `svc` leads
SERVICE = "service_"  # and its number: the alias of the function
_STKALIGN, _NONBASETHRDENA = 0x200, 1
_CONTEXT, _CONTEXT_WITH_FPU = 40, 104  # r4 to r11 with two more words, and s16 to s31
_LOAD_GROUP = "ldm r0!, {r3-r11}\nstm r1, {r3-r11}\n"  # from a row, to MPU_RNR and the registers behind it
_HEADER_SIZE = 4 * len(RowHeader._fields)  # the routines point behind it, at the row's regions
_FLUSH_LAZY_FRAME = "tst lr, #0x10\nbne basic_{0}\nvmov r2, s0\nbasic_{0}:"


def through(name: str) -> str:
    """The routine comes back to the instruction after these two."""
    return f"mov ip, pc\nb {name}"


def task_head(layout: Layout, row: int) -> str:
    return f"movw r0, #{row * layout.row_size}\n{through(DISPATCH)}"


def _check_of(argument: ServiceArgument, label: str) -> str:
    size = argument.size or 0
    lines = [f"cmp r{argument.pointer}, #0", f"beq {label}"] * argument.or_null + ["push {r0-r3, lr}"]
    lines += [f"movw ip, #{size & 0xFFFF}", f"movt ip, #{size >> 16}"] if size else [f"mov ip, r{argument.size_from}"]
    return "\n".join([*lines, f"mov r0, r{argument.pointer}", f"bl {ARGUMENT}", "pop {r0-r3, lr}", f"{label}:\n"])


def service_head(layout: Layout, number: int) -> str:
    """The kernel itself calls services too, and goes straight on. A task could jump past a check before a trap."""
    arguments = (
        argument for argument in layout.domains.arguments if argument.service == layout.domains.services[number]
    )
    checks = "".join(_check_of(argument, f"checked_{at}") for at, argument in enumerate(arguments))
    if not layout.domains.has_traps:
        return checks + through(GATE)
    return f"mrs ip, ipsr\ncmp ip, #0\nbne body\nmrs ip, control\ntst ip, #1\nbeq body\nsvc #{number}\n{checks}body:"


@cache
def _lines(name: str) -> list[str]:
    text = files(__package__).joinpath(f"{name}.s").read_text(encoding="utf-8")
    return [line.partition("@")[0].strip() for line in text.splitlines()]


class _Listing(Mapping[str, object]):
    """The values of the listings. Any other name is a listing that they include."""

    def __init__(self, layout: Layout, given: shared.Parameters) -> None:
        domains, self._flushes = layout.domains, 0
        self._options = {
            "traps": domains.has_traps,
            "numbered": domains.mode == TRAPS,
            "inline": domains.mode == INLINE_TRAPS,
            "threads": bool(layout.threads),
            "handlers": layout.has_handlers,
            "fpu": layout.has_fpu,
            "v8": layout.is_v8,
        }
        probe = {"generation": mpu.generation("armv8m" if layout.is_v8 else "armv7m"), "regions": domains.regions}
        self._values: dict[str, object] = {
            **STATE,
            **{name: getattr(names, name) for name in ("VIOLATE", "FINISH", "DROP", "ENFORCING")},
            **{name: getattr(system, name) for name in ("MPU_CTRL", "MPU_RNR", "CFSR")},
            **{f"row_{name}": 4 * at - _HEADER_SIZE for at, name in enumerate(RowHeader._fields)},
            "state": layout.state.start,
            "floor": layout.floor,
            "headroom": domains.headroom,
            "beyond_context": domains.headroom - (_CONTEXT_WITH_FPU if layout.has_fpu else _CONTEXT),
            "landing_end": layout.landing.end,
            "first_step": layout.steps.start,
            "steps": len(layout.steps),
            "granule_bits": layout.granule.bit_length() - 1,
            "threads": layout.threads,
            "services": len(domains.services),
            "row_size": layout.row_size,
            "header_size": _HEADER_SIZE,
            "load_regions": _LOAD_GROUP * (domains.regions // GROUP),
            "open_registers": "\n".join(
                f".word {span.start}\n.word {span.end}" for span in merged(system.OPEN_REGISTERS)
            ),
            "ccr": _STKALIGN | _NONBASETHRDENA * domains.has_traps,
            "mair": mpu.MAIR0,
            "vectors": given.get("vectors", 0),
            "probe_mpu": shared.fill(
                "probe_mpu", probe, on_missing="violation_mpu" if given.get("reports") else "missing"
            ),
            "wipe_state": shared.wipe(layout.state.start, layout.slot(layout.threads)),
        }

    def _kept(self, name: str) -> Iterator[str]:
        keeps = True
        for line in _lines(name):
            word, _, option = line.partition(" ")
            if word in ("if", "unless", "end"):
                keeps = word == "end" or self._options[option] == (word == "if")
            elif keeps:
                yield line

    def __getitem__(self, name: str) -> object:
        if name == "flush_lazy_frame":  # the frame is about to be closed to the task, or given up
            self._flushes += 1
            return _FLUSH_LAZY_FRAME.format(self._flushes) * self._options["fpu"]
        return self._values[name] if name in self._values else self.text(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def text(self, name: str) -> str:
        return Template("\n".join(self._kept(name))).substitute(self)


def routine(name: str, values: shared.Parameters, layout: Layout, memory: MemoryMap) -> list[Item]:
    """Also the label check and the violation routines. Raises KeyError for any other name."""
    if name in NAMES:
        return parse(_Listing(layout, values).text(name.removeprefix("domain_")))
    if name not in (*shared.CHECKS, "lookup") and not name.startswith("violation"):
        raise KeyError(name)
    first = parse(_Listing(layout, values).text("stop")) if name == "violation" else []
    return [*first, *shared.routine(name, values, Core(), memory)]
