"""What the memory map dictates to the trusted routines, and what the PMP and the store checks then let through."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from casehard.image.image import Image
from casehard.isa.riscv import machine
from casehard.isa.riscv.assembler import Block
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.items import Item
from casehard.model.manifest import Manifest, Routine
from casehard.model.memory import MemoryMap
from casehard.model.ranges import ADDRESS_SPACE, Range, common, covered, without
from casehard.runtime import riscv as routines
from casehard.runtime.listing import ALIASES, Role, role_of, with_role
from casehard.runtime.riscv.records import Header, layout, record_words
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.memory_map import from_bytes
from casehard.verify.tasks import check_plan
from casehard.verify.trusted import Symbols, check_layout, compare_routines, dictated_parameters, require

_KNOWN_CONFIG = machine.READ | machine.WRITE | machine.EXECUTE | machine.LOCKED


def allowed_memory(memory: MemoryMap) -> list[Range]:
    """Returns what stores may reach. The guard holds nothing, so under checks it may be written."""
    return without([*memory.ram, *memory.devices], [*memory.flash, *memory.secret])


def _required(context: Context, boot: Mapping[str, int], routine: Routine) -> dict[str, int]:
    of_map = dictated_parameters(context.manifest.memory, routine, needs_shadow=role_of(routine.name) is Role.LONGJMP)
    return of_map | {name: boot.get(name, 0) for name in ("confined", "gp")}


def _encode(xlen: int, items: list[Item], routine: Routine, symbols: Symbols) -> bytes:
    return Block(items, Core.least(xlen, bool(routine.parameters["compressed"]))).encode(routine.address, symbols)


def check_trusted(context: Context, xlen: int) -> None:
    """Checks the memory map, and holds each routine against its template."""
    image, manifest, width = context.image, context.manifest, xlen // 8
    boot = next((routine.parameters for routine in with_role(manifest.routines, Role.BOOT)), {})
    has_tasks = manifest.memory.tasks is not None
    record = record_words(has_tasks) if has_tasks or boot.get("dispatch") else 0
    check_layout(context, width, width * (Header.SIZE + record))
    check_plan(context, layout(xlen))
    require(context, manifest.vectors.start == image.entry, "the file's entry is another than the manifest's")
    require(context, boot.get("gp", 0) < ADDRESS_SPACE, "gp lies beyond 32-bit addresses")
    target, no_code = routines.target(xlen, manifest.memory), (*routines.TABLES, *ALIASES)
    compare_routines(context, target, no_code, partial(_required, context, boot), partial(_encode, xlen))


def _entries(boot: Routine) -> list[machine.PmpEntry]:
    with suppress(KeyError):  # a routine that lacks a parameter has its own finding
        return routines.pmp_entries(boot.parameters)
    return []


def _windows(routine: Routine) -> list[Range]:
    with suppress(KeyError):
        return routines.windows(routine.parameters)
    return []


def check_pmp(context: Context, boot: Routine) -> None:
    memory, entries = context.manifest.memory, _entries(boot)
    context.facts.writable = machine.granting(entries, machine.WRITE)
    if any(config & ~_KNOWN_CONFIG != machine.TOP_OF_RANGE for _, config in entries):
        context.report(rules.PMP_SETTINGS, boot.address, "an entry is not one that the verifier accepts")
    for span in without(context.facts.writable, allowed_memory(memory))[:1]:
        context.report(rules.PMP_SETTINGS, boot.address, f"{span} is writable")
    # Only a locked entry binds the fetches of machine mode.
    unlocked = without(common(context.facts.writable, memory.ram), machine.granting(entries, machine.LOCKED))
    for span in [*common(context.facts.writable, machine.granting(entries, machine.EXECUTE)), *unlocked][:1]:
        context.report(rules.EXECUTABLE_RAM, boot.address, f"{span} is writable, and code can run there")
    # A load that faults may be stepped over, and the routines' loads must not be.
    needed = [*context.image.loaded, *memory.secret]
    for span in without(needed, machine.granting(entries, machine.READ))[:1]:
        context.report(rules.PMP_SETTINGS, boot.address, f"{span} cannot be read")
    if memory.guard is None or any(map(memory.guard.overlaps, context.facts.writable)):
        context.report(rules.STACK_GUARD, boot.address, "the stack has no guard that the PMP closes")


def check_windows(context: Context) -> None:
    memory = context.manifest.memory
    allowed = allowed_memory(memory)
    if memory.guard is None or not covered(Range(memory.guard.start, memory.stack.end), allowed):
        context.report(rules.STACK_GUARD, context.manifest.vectors.start, "the stack has no guard in ordinary RAM")
    context.facts.writable = without(allowed, memory.isolated_stacks)
    for routine in with_role(context.facts.routines.values(), Role.STORE_CHECK):
        require(context, all(span.start < span.end for span in _windows(routine)), "a window runs backwards")
        for span in without(_windows(routine), context.facts.writable)[:1]:
            context.report(rules.UNCONFINED_STORE, routine.address, f"the check lets stores reach {span}")


def own_map(image: Image, manifest: Manifest) -> MemoryMap:
    """Flash is what the image loads, and RAM what the boot stub or the checks open in the banks that it uses."""
    opened = [span for routine in with_role(manifest.routines, Role.STORE_CHECK) for span in _windows(routine)]
    for boot in with_role(manifest.routines, Role.BOOT):
        opened += machine.granting(_entries(boot), machine.WRITE)
    memory = from_bytes(image, manifest.memory, opened)
    return replace(memory, devices=tuple(machine.usual_devices([*memory.flash, *memory.ram])))
