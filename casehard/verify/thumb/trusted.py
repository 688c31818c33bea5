"""What a Cortex-M's memory map must meet, and the parameters that it dictates to the trusted routines."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from casehard.isa.thumb import mpu, system
from casehard.isa.thumb.armv6m_assembler import Armv6mBlock
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.vectors import first_sp
from casehard.model.manifest import Routine
from casehard.model.ranges import covered
from casehard.runtime import thumb as routines
from casehard.runtime.listing import ALIASES, Role, role_of
from casehard.runtime.thumb.records import LAYOUT, Header, Record
from casehard.verify.context import Context
from casehard.verify.tasks import check_plan
from casehard.verify.thumb.flaws import flaw_facts
from casehard.verify.trusted import check_layout, compare_routines, dictated_parameters, require


def core_of(context: Context) -> Core:
    return Core.of(context.manifest.arch, context.manifest.isolation)


def check_memory_map(context: Context, least_records: int = Header.SIZE + Record.SIZE) -> None:
    image, memory, vectors = context.image, context.manifest.memory, context.manifest.vectors
    check_layout(context, 4, least_records)
    check_plan(context, LAYOUT)
    require(context, vectors.size >= 8 and covered(vectors, image.loaded), "the vector table is not in the image")
    require(
        context, first_sp(image.number, vectors) == memory.main_stack.end, "the first sp is not the top of the stack"
    )
    require(context, not any(map(system.PRIVATE_BUS.overlaps, memory.ram)), "RAM overlaps the system registers")
    core = core_of(context)
    require(context, core.checks or not core.is_armv6m, "ARMv6-M has no unprivileged stores for an MPU to confine")
    start = image.loaded[0].start
    another_reset = vectors.start != start and (reset := image.number(start + 4) or 0) & 1 and image.read(reset - 1, 2)
    require(context, not another_reset, "the image starts with another vector table")


def required_parameters(context: Context, routine: Routine) -> dict[str, int]:
    """Returns the values that the memory map dictates."""
    memory = context.manifest.memory
    return dictated_parameters(memory, routine, needs_shadow=role_of(routine.name) is Role.STACK_RESET) | {
        "shadow_distance": memory.shadow_distance & WORD if memory.shadow else -1,
        "record": memory.records_end,
        "generation": mpu.generation(context.manifest.arch),
    }


def check_routines(context: Context) -> None:
    core = core_of(context)
    block = Armv6mBlock if core.is_armv6m else Block
    target, flaws = routines.target(core, context.manifest.memory), flaw_facts(context)
    compare_routines(
        context,
        replace(target, facts=lambda name: {**target.facts(name), **flaws}),
        (*routines.TABLES, *ALIASES),
        partial(required_parameters, context),
        lambda items, routine, symbols: block(items).encode(routine.address, symbols),
    )
