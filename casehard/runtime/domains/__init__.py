"""The routines that switch the MPU between tasks and the kernel, and the few instructions that lead to them.

Like the others, they are trusted, and accepted only byte for byte. All their values come from the policy and the
memory map.
"""

from __future__ import annotations

from casehard.isa.thumb import mpu
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.items import Item
from casehard.model.domains import INLINE_TRAPS, TRAPS, ServiceArgument
from casehard.model.memory import MemoryMap
from casehard.runtime import thumb
from casehard.runtime.domains.layout import Layout
from casehard.runtime.listing import VIOLATIONS, Role, Target, listings_in

BOOT = "domain_boot"
ENTER, LEAVE, DISPATCH, SERVICE_ENTRY, SERVICE_EXIT, GUARD, ARGUMENT = SWITCHES = tuple(
    f"domain_{name}" for name in ("enter", "leave", "dispatch", "gate", "close", "guard", "argument")
)
GUARD_HEAD = f"push {{r0, lr}}\nbl {GUARD}\npop {{r0, lr}}"
BEHIND_TRAP = 22  # how far into a service its `svc` leads
SERVICE = "service_"  # and its number: the alias of the function


def through(name: str) -> str:
    """Returns a call of a routine that leaves lr alone. It comes back to the instruction after these two."""
    return f"mov ip, pc\nb {name}"


def task_head(layout: Layout, row: int) -> str:
    """Returns the first instructions of the handler that has this row."""
    return f"movw r0, #{row * layout.row_size}\n{through(DISPATCH)}"


def _check_of(argument: ServiceArgument, label: str) -> str:
    """Returns the call of the check for one pointer argument of a service. It ends at the label."""
    size = argument.size or 0
    lines = [f"cmp r{argument.pointer}, #0", f"beq {label}"] if argument.or_null else []
    lines.append("push {r0-r3, lr}")
    lines += [f"movw ip, #{size & 0xFFFF}", f"movt ip, #{size >> 16}"] if size else [f"mov ip, r{argument.size_from}"]
    return "\n".join([*lines, f"mov r0, r{argument.pointer}", f"bl {ARGUMENT}", "pop {r0-r3, lr}", f"{label}:\n"])


def service_head(layout: Layout, number: int) -> str:
    """Returns the first instructions of a service: the checks of its arguments, and its way into the kernel.

    The kernel itself calls services too, and goes straight on. A task could jump past a check before a trap.
    """
    arguments = (
        argument for argument in layout.domains.arguments if argument.service == layout.domains.services[number]
    )
    checks = "".join(_check_of(argument, f"checked_{at}") for at, argument in enumerate(arguments))
    if not layout.domains.has_traps:
        return checks + through(SERVICE_ENTRY)
    return f"mrs ip, ipsr\ncmp ip, #0\nbne body\nmrs ip, control\ntst ip, #1\nbeq body\nsvc #{number}\n{checks}body:"


def target(layout: Layout, memory: MemoryMap) -> Target[Item]:
    """Returns the routines for an image with domains: their own, the label check and the violation routines."""
    domains, usual = layout.domains, thumb.target(Core(), memory)
    facts = {
        "has_domains": True,
        "traps": domains.has_traps,
        "numbered": domains.mode == TRAPS,
        "inline": domains.mode == INLINE_TRAPS,
        "threads": layout.threads,
        "handlers": layout.has_handlers,
        "services": len(domains.services),
        "fpu": layout.has_fpu,
        "armv8m": layout.is_v8,
        "generation": mpu.generation("armv8m" if layout.is_v8 else "armv7m"),
        "regions": domains.regions,
        "state": layout.state.start,
        "floor": layout.floor,
        "headroom": domains.headroom,
        "context_size": 104 if layout.has_fpu else 40,  # r4 to r11 with two more words, and s16 to s31
        "landing_end": layout.landing.end,
        "first_step": layout.steps.start,
        "steps": len(layout.steps),
        "granule_bits": layout.granule.bit_length() - 1,
        "row_size": layout.row_size,
    }
    shared = [listing for listing in usual.listings if listing.role in (Role.CALL_CHECK, Role.LOOKUP, *VIOLATIONS)]
    return Target([*listings_in("domains"), *shared], lambda name: {**usual.facts(name), **facts}, usual.parse)
