"""Links a Cortex-M program with the first label that then occurs only before its pins."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from casehard.image.image import Image
from casehard.isa.layout import word
from casehard.isa.thumb.core import Core
from casehard.model.errors import RefusalError
from casehard.model.options import Options
from casehard.passes.routines.thumb import Runtime
from casehard.planning.target import Target
from casehard.rewriter.output import Layout, build_image
from casehard.rewriter.program import Program
from casehard.rewriter.thumb.link import link
from casehard.rewriter.thumb.pins import Pins, plan_pins


def _has_stray_label(image: Image, layout: Layout, pins: Pins) -> bool:
    if pins.label is None:
        return False
    label = word(pins.label)
    return any(address % 2 == 0 and layout.writes.get(address) != label for address in image.occurrences(label))


def link_with_label(
    program: Program,
    options: Options,
    target: Target,
    core: Core,
    labels: Iterable[int | None],
    patch: Callable[[Pins], Runtime],
) -> tuple[Image, Layout, Pins, Runtime]:
    """`patch` applies the passes, and runs once."""
    reclaimed = program.reclaimable if options.reclaim else []
    runtime = None
    for label in labels:
        pins = plan_pins(program, options.reclaim, label, core.is_armv6m)
        if runtime is None:
            runtime = patch(pins)
        else:
            runtime.relabel(pins)
        layout = link(program, pins, runtime.additions, target.spare_flash, reclaimed)
        layout.writes[program.vector_table.start] = word(runtime.first_sp)
        image = build_image(program, layout)
        if not _has_stray_label(image, layout, pins):
            return image, layout, pins, runtime
    reason = "the image holds every value that could serve as a label"
    raise RefusalError(program.vector_table.start, reason, "leave out the pass cfi")
