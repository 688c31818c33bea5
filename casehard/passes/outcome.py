"""What the passes hand back on any architecture: the image with its manifest, and what was assumed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from casehard.image.image import SHT_PROGBITS, Image, Section
from casehard.model import manifest
from casehard.model.cost import Cost, FunctionGrowth
from casehard.model.findings import Property, Status
from casehard.model.memory import MemoryMap
from casehard.model.options import (
    ALL_PASSES,
    CFI,
    DOMAINS,
    MASKING,
    PASSES,
    SHADOW_STACK,
    STORE_HARDENING,
    Options,
    isolation_for,
)
from casehard.model.ranges import merged
from casehard.planning.target import Target
from casehard.rewriter.debugging import debugging_sections
from casehard.rewriter.output import PART, Layout
from casehard.rewriter.program import Program
from casehard.runtime.tasks import conditions

ExtraPass = Callable[[Program], None]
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


def _claims(passes: Sequence[str], options: Options, memory: MemoryMap) -> dict[Property, Status]:
    if MASKING in passes:
        return {Property.MASKED_FLOW: Status.CONDITIONAL} | (
            {Property.SEALED_MEMORY: Status.HOLDS} if options.seal else {}
        )
    is_whole = set(passes) == set(PASSES) and not (options.exempt.external or options.exempt.unhardened)
    status = Status.HOLDS if is_whole else Status.CONDITIONAL
    claims = {name: status for name in Property if any(name in _GIVES[applied] for applied in passes)}
    return claims | dict.fromkeys(claims.keys() & conditions(memory.tasks).keys(), Status.CONDITIONAL)


@dataclass(frozen=True)
class Hints:
    memory: MemoryMap
    pins: Sequence[int]
    routines: tuple[manifest.Routine, ...]
    masking: manifest.Masking | None = None


def reported_counts(program: Program, options: Options, counts: Mapping[str, int], labels: int) -> dict[str, int]:
    chosen = {name: counts[name] for applied, name in _COUNTS.items() if applied in options.passes}
    functions = len(program.functions.keys() | program.handlers.keys())
    return {"functions": functions, **chosen, **({"labels": labels} if CFI in options.passes else {})}


def cost_of(program: Program, layout: Layout, target: Target, memory: MemoryMap) -> Cost:
    after = Counter[int]()
    for name, placed in layout.placed.items():
        after[name[1] if isinstance(name, tuple) else _NO_FUNCTION] += placed.span.size
    functions = program.handlers | program.functions
    grown = [
        FunctionGrowth(
            at, program.name_of(at), sum(span.size for span in merged([*old.code, *old.literals])), after[at]
        )
        for at, old in functions.items()
    ]
    most = sorted(
        (entry for entry in grown if entry.after > entry.before), key=lambda entry: entry.before - entry.after
    )
    in_use = merged([*target.statics, memory.main_stack, *memory.protected])
    return Cost(
        ram=sum(span.size for span in memory.protected),
        added_routines=after[_NO_FUNCTION],
        grown_most=tuple(most[:_MOST_GROWN]),
        ram_in_use=sum(span.size for span in in_use),
    )


def with_manifest(program: Program, image: Image, layout: Layout, options: Options, arch: str, hints: Hints) -> Image:
    memory = replace(hints.memory, flash=hints.memory.flash or tuple(merged(image.loaded, bridge=4096)))
    functions = tuple(
        sorted(placed.span for name, placed in layout.placed.items() if isinstance(name, tuple) and name[0] != PART)
    )
    passes = tuple(name for name in ALL_PASSES if name in options.passes)
    isolation, vectors = isolation_for(arch, options), program.vector_table
    note = manifest.Manifest(
        arch,
        isolation,
        passes,
        _claims(passes, options, memory),
        memory,
        vectors,
        functions,
        tuple(hints.pins),
        hints.routines,
        hints.masking,
        {f.trusted_as: layout.placed[f.symbol].span for f in program.functions.values() if f.trusted_as},
        program.left_out,
        tuple(program.entry_stubs),
        tuple(layout.symbols[f.symbol] for f in program.functions.values() if f.never_returns),
        {layout.symbols[f.symbol]: f.keeps for f in program.functions.values() if f.keeps},
        None if options.part_keys else options.part,
    ).to_bytes()
    section = Section(manifest.SECTION, SHT_PROGBITS, 0, size=len(note), data=note)
    return replace(image, sections=(*image.sections, section, *debugging_sections(program, layout)))
