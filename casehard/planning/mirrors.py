"""Keeps RAM that firmware reaches through a mirror from passing for unused."""

from __future__ import annotations

from casehard.model.part import Part
from casehard.model.ranges import common
from casehard.rewriter.program import Program


def name_through_mirrors(program: Program, part: Part) -> None:
    """An address in a mirror counts as naming the RAM that it shows. A power of two is taken for a mask."""
    for mirror in (mirror for mirror in part.mirrors if common([mirror.shown], part.ram)):
        for constants in (program.mentioned, program.used_by_code):
            inside = [address for address in constants if address in mirror.span and address & (address - 1)]
            constants.update(address - mirror.span.start + mirror.of for address in inside)
