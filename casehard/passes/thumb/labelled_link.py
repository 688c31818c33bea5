"""Links a Cortex-M program with the first label that then occurs only before its pins."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.isa.layout import word
from casehard.model.ranges import common, without
from casehard.passes.routines.thumb import Runtime
from casehard.passes.steps import Linked, Steps, no_label_left
from casehard.passes.thumb.cfi import unused_labels
from casehard.rewriter.output import Layout, build_image
from casehard.rewriter.thumb.link import link
from casehard.rewriter.thumb.pins import Pins, plan_pins


def _has_stray_label(image: Image, layout: Layout, pins: Pins) -> bool:
    if pins.label is None:
        return False
    label = word(pins.label)
    return any(address % 2 == 0 and layout.writes.get(address) != label for address in image.occurrences(label))


def link_with_label(steps: Steps, runtime: Runtime, labelled: bool, enforced: bool) -> Linked:
    """Links the patched program, again for each label that turns up in the new code by chance.

    Only the pins and the routines that check calls depend on the label. Unless `enforced`, a call needs none.
    """
    program, plan, reclaim = steps.program, steps.plan, steps.options.reclaim
    spare = plan.target.spare_flash
    cleared = common(spare, [plan.kept_clear]) if plan.kept_clear else []
    for label in unused_labels(program.image) if labelled else [None]:
        pins = plan_pins(program, reclaim, label, plan.arch == "armv6m", plan.kept_clear)
        if labelled:
            runtime.add_call_checks(pins, enforced)
        layout = link(program, pins, runtime.additions, without(spare, cleared), program.reclaimable if reclaim else [])
        layout.gaps += cleared  # the linker fills these with traps, as it does reclaimed code
        layout.writes[program.vector_table.start] = word(plan.memory.main_stack.end)
        image = build_image(program, layout)
        if not _has_stray_label(image, layout, pins):
            return Linked(image, layout, pins.functions, runtime.hints(layout.symbols))
    raise no_label_left(program.vector_table.start)
