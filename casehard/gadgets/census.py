"""Counts an image's gadgets, given what the verifier derived."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from casehard.gadgets.thumb import Run, scan
from casehard.image.image import Image
from casehard.isa.thumb.text import disassemble
from casehard.model.errors import InputError
from casehard.model.ranges import Range, merged
from casehard.verify.verdicts import Derivation

DEFAULT_DEPTH, MOST_DEPTH = 6, 64


@dataclass(frozen=True)
class Gadget:
    address: int
    code: bytes
    reachable: bool
    return_site: bool
    unconfined_store: bool
    stitchable: bool

    @property
    def text(self) -> str:
        return "; ".join(disassemble(self.code, self.address))


@dataclass(frozen=True)
class GadgetCounts:
    found: int
    reachable: int
    return_site: int
    unconfined_store: int
    stitchable: int


def _classify(run: Run, derivation: Derivation | None) -> Gadget:
    """One open way to choose a target makes every gadget reachable, so conditional properties earn nothing."""
    if derivation is None or not derivation.all_hold:
        return Gadget(run.address, run.code, True, False, run.stores, run.chooses_target)
    reachable = run.address in derivation.reach.targets
    # Every path from a reachable start has been verified, so its stores are confined and its return is fixed.
    return Gadget(
        run.address, run.code, reachable, run.follows_call and not reachable, False, reachable and run.ends_in_check
    )


def find_gadgets(image: Image, derivation: Derivation | None, depth: int = DEFAULT_DEPTH) -> list[Gadget]:
    """All loaded bytes count: a Cortex-M core runs whatever is in flash, whatever the file calls it."""
    if not 1 <= depth <= MOST_DEPTH:
        raise InputError(f"the depth must be from 1 to {MOST_DEPTH}, not {depth}")
    checks = derivation.reach.checks if derivation else frozenset()
    spans = merged(Range(span.start + span.start % 2, span.end) for span in image.loaded)
    runs = (run for span in spans for run in scan(image.read(span.start, span.size), span.start, depth, checks))
    return [_classify(run, derivation) for run in runs]


def count(gadgets: Iterable[Gadget]) -> GadgetCounts:
    gadgets = list(gadgets)
    flags = ("reachable", "return_site", "unconfined_store", "stitchable")
    return GadgetCounts(len(gadgets), *(sum(getattr(gadget, flag) for gadget in gadgets) for flag in flags))
