"""What the passes hand back on any architecture: the image with its manifest, and what was assumed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from casehard.image.elf import SHT_PROGBITS
from casehard.image.image import Image, Section
from casehard.isa.thumb.interrupts import slots_behind, stray_interrupts
from casehard.model import manifest
from casehard.model.cost import Cost, FunctionGrowth
from casehard.model.findings import Property, Status
from casehard.model.memory import MemoryMap
from casehard.model.options import ALL_PASSES, CFI, DOMAINS, MASKING, PASSES, SHADOW_STACK, STORE_HARDENING, Options
from casehard.model.ranges import common, merged
from casehard.passes.boot_time import boot_instructions
from casehard.passes.steps import Linked, Steps
from casehard.planning.plan import Plan
from casehard.rewriter.debugging import debugging_sections
from casehard.rewriter.output import PART, Layout
from casehard.rewriter.program import Program
from casehard.runtime.listing import templates_for
from casehard.runtime.tasks import conditions

_GIVES = {
    STORE_HARDENING: (Property.STORE_CONFINEMENT, Property.WRITE_XOR_EXECUTE),
    SHADOW_STACK: (Property.RETURN_INTEGRITY, Property.CONTEXT_INTEGRITY),
    CFI: (Property.FORWARD_CFI,),
    DOMAINS: (Property.DOMAIN_ISOLATION,),
}
_NO_FUNCTION, _MOST_GROWN = -1, 5
_COUNTS = {
    STORE_HARDENING: "hardened_stores",
    SHADOW_STACK: "shadowed_functions",
    CFI: "checked_calls",
    DOMAINS: "hardened_stores",
}


@dataclass(frozen=True)
class Rewritten:
    image: Image
    stack: int  # as given or inferred, with the guard
    assumptions: list[str]
    counts: dict[str, int]
    cost: Cost


def _has_stray_vector(program: Program, plan: Plan, options: Options, image: Image, memory: MemoryMap) -> bool:
    """Returns whether something behind the vector table that had to stay could serve an interrupt as its vector."""
    if not plan.kept_clear:
        return False
    slots = slots_behind(program.vector_table, plan.enables, options.facts.interrupts if options.facts else None)
    return bool(stray_interrupts(image.number, program.vector_table, slots, memory))


def _can_remap(plan: Plan, options: Options) -> bool:
    """Returns whether a register stays writable that can put RAM in place of the vector table."""
    return bool(options.facts and common(options.facts.remap, plan.isolation.writable))


def _claims(
    passes: Sequence[str], options: Options, memory: MemoryMap, has_unverified_vector: bool
) -> dict[Property, Status]:
    """Returns the properties that the manifest claims, for the verifier to confirm."""
    if MASKING in passes:
        sealed = {Property.SEALED_MEMORY: Status.HOLDS} if options.seal else {}
        return {Property.MASKED_FLOW: Status.CONDITIONAL} | sealed
    is_whole = set(passes) == set(PASSES) and not (options.exempt.external or options.exempt.unhardened)
    status = Status.HOLDS if is_whole and not has_unverified_vector else Status.CONDITIONAL
    claims = {name: status for name in Property if any(name in _GIVES[applied] for applied in passes)}
    return claims | dict.fromkeys(claims.keys() & conditions(memory.tasks).keys(), Status.CONDITIONAL)


def _counts(steps: Steps, linked: Linked) -> dict[str, int]:
    """Returns the counts of the chosen passes, for the report."""
    program, passes = steps.program, steps.options.passes
    counts = {"functions": len(program.functions.keys() | program.handlers.keys())}
    if MASKING in passes:
        return counts | {"chunks": steps.counts["chunks"]} | steps.counts
    counts |= {name: steps.counts[name] for applied, name in _COUNTS.items() if applied in passes}
    return counts | {"labels": len(linked.pins)} if CFI in passes else counts


def _cost(program: Program, layout: Layout, plan: Plan) -> Cost:
    """Returns what hardening costs in RAM and flash, and the functions that grew most."""
    after, memory = Counter[int](), plan.memory
    for name, placed in layout.placed.items():
        after[name[1] if isinstance(name, tuple) else _NO_FUNCTION] += placed.span.size
    grown = []
    for address, function in (program.handlers | program.functions).items():
        before = sum(span.size for span in merged([*function.code, *function.literals]))
        if after[address] > before:
            grown.append(FunctionGrowth(address, program.name_of(address), before, after[address]))
    grown.sort(key=lambda growth: growth.before - growth.after)
    in_use = merged([*plan.target.statics, memory.main_stack, *memory.protected])
    return Cost(
        ram=sum(span.size for span in memory.protected),
        added_routines=after[_NO_FUNCTION],
        grown_most=tuple(grown[:_MOST_GROWN]),
        ram_in_use=sum(span.size for span in in_use),
    )


def _with_manifest(program: Program, plan: Plan, options: Options, linked: Linked) -> Image:
    """Returns the linked image with its manifest, and the sections that help to debug it."""
    image, layout = linked.image, linked.layout
    memory = replace(plan.memory, flash=plan.memory.flash or tuple(merged(image.loaded, bridge=4096)))
    functions = tuple(
        sorted(placed.span for name, placed in layout.placed.items() if isinstance(name, tuple) and name[0] != PART)
    )
    passes = tuple(name for name in ALL_PASSES if name in options.passes)
    has_unverified_vector = _has_stray_vector(program, plan, options, image, memory) or _can_remap(plan, options)
    note = manifest.Manifest(
        plan.arch,
        plan.isolation.name,
        passes,
        _claims(passes, options, memory, has_unverified_vector),
        memory,
        program.vector_table,
        functions,
        tuple(linked.pins),
        linked.routines,
        linked.masking,
        {f.trusted_as: layout.placed[f.symbol].span for f in program.functions.values() if f.trusted_as},
        program.left_out,
        tuple(program.entry_stubs),
        tuple(layout.symbols[f.symbol] for f in program.functions.values() if f.never_returns),
        {layout.symbols[f.symbol]: f.keeps for f in program.functions.values() if f.keeps},
        None if options.part_keys else options.part,
        templates_for(plan.arch, linked.routines, is_masked=linked.masking is not None),
    ).to_bytes()
    section = Section(manifest.SECTION, SHT_PROGBITS, 0, size=len(note), data=note)
    return replace(image, sections=(*image.sections, section, *debugging_sections(program, layout)))


def outcome_of(steps: Steps, linked: Linked) -> Rewritten:
    """Returns the finished image, with what the report says about it."""
    program, plan = steps.program, steps.plan
    image = steps.finish(_with_manifest(program, plan, steps.options, linked), linked.layout)
    cost = replace(_cost(program, linked.layout, plan), boot_instructions=boot_instructions(plan, linked))
    return Rewritten(image, plan.target.stack.size, list(plan.assumptions), _counts(steps, linked), cost)
