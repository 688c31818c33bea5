"""Seals a masked image, if its doubled form fits the part."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.model.errors import RefusalError
from casehard.model.ranges import covered, without
from casehard.planning.target import Target
from casehard.rewriter.output import Layout
from casehard.sealing.blocks import Sealer
from casehard.sealing.images import seal_image
from casehard.sealing.keys import Key


def sealed(image: Image, layout: Layout, target: Target, key: Key) -> Image:
    blocks = layout.placed.values()
    code = without((placed.span for placed in blocks), (span for placed in blocks for span in placed.data))
    result = seal_image(image, code, Sealer(key))
    for span in result.loaded:
        if (target.flash and not covered(span, target.flash)) or any(map(span.overlaps, target.ram)):
            reason = f"sealing doubles the image, and flash does not hold {span}"
            raise RefusalError(span.start, reason, "give a larger --flash, or leave out --seal")
    return result
