"""Classifies and counts an image's gadgets, given what the verifier derived."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from casehard.gadgets.scan import Run, scan
from casehard.isa import summary
from casehard.isa.instruction import Flow
from casehard.model.errors import InputError
from casehard.model.gadgets import MOST_DEPTH, Ability, Ending, Gadget, GadgetCounts, Reason
from casehard.survey.subject import Subject
from casehard.verify.results import Reach

_ABILITIES = {
    Ability.LOAD: summary.LOADS,
    Ability.MOVE: summary.MOVES,
    Ability.READ: summary.READS,
    Ability.WRITE: summary.WRITES,
    Ability.PIVOT: summary.PIVOTS,
    Ability.PRIVILEGED: summary.PRIVILEGED,
}


@cache
def _abilities(traits: int) -> tuple[Ability, ...]:
    return tuple(ability for ability, trait in _ABILITIES.items() if traits & trait)


def _ending(last: summary.Summary) -> Ending:
    if last.flow is Flow.SYSTEM_CALL:
        return Ending.SYSTEM_CALL
    if last.flow in (Flow.CALL, Flow.INDIRECT_CALL):
        return Ending.CALL
    return Ending.RETURN if last.traits & summary.RETURNS else Ending.JUMP


def _chooses_target(run: Run) -> bool:
    """Whether the attacker picks where the gadget goes next.

    A return through the link register goes back to the previous gadget, unless this one sets it.
    """
    if run.last.traits & summary.VIA_LINK:
        return bool(run.traits & summary.SETS_LINK)
    return run.last.flow is not Flow.SYSTEM_CALL


def _is_checked_choice(run: Run, reach: Reach) -> bool:
    """Whether the attacker picks among the targets that a check lets pass. An extension has its checks inline."""
    return run.last.distance is not None or (bool(reach.resumptions) and _chooses_target(run))


def _reason(address: int, reach: Reach) -> Reason:
    if address in reach.entries:
        return Reason.ENTRY
    if address in reach.cases:
        return Reason.CASE
    if address in reach.setjmp_sites:
        return Reason.SETJMP
    if address in reach.resumptions:
        return Reason.ANY_RETURN
    return Reason.RETURN_SITE if address in reach.return_sites else Reason.NO_WAY_IN


def find_gadgets(subject: Subject, depth: int, described: bool = True, with_key: bool = False) -> Iterator[Gadget]:
    """Yields the gadgets of up to `depth` instructions, in order of address.

    Unless `described`, they have no text and no function, which saves most of the time. `with_key` is for an attacker
    who knows the masks of a masked image.
    """
    if not 1 <= depth <= MOST_DEPTH:
        raise InputError(f"the depth must be from 1 to {MOST_DEPTH}, not {depth}")
    reach, confined = subject.derivation.reach, subject.derivation.all_hold or subject.derivation.is_confined
    protected = confined or (subject.derivation.is_masked and not with_key)
    functions = subject.functions if described else None
    for stretch in subject.stretches:
        for offset, run in scan(stretch, depth, reach.checks):
            address, code, traits = stretch.start + offset, stretch.data[offset : run.end], run.traits | run.last.traits
            # One open way to choose a target makes every gadget reachable, so the five earn nothing alone.
            reason = _reason(address, reach) if protected else Reason.UNPROTECTED
            reachable = not protected or reason.reachable
            # Where all hold, each path from a reachable start was verified: its stores are confined, its return fixed.
            yield Gadget(
                address,
                code,
                "; ".join(stretch.isa.listing(code, address)) if described else "",
                _ending(run.last),
                _abilities(traits),
                (functions.name_at(address) or None) if functions else None,
                reason,
                reachable,
                return_site=reason is Reason.RETURN_SITE,
                unconfined_store=reachable and not confined and bool(traits & summary.STORES),
                stitchable=(reachable and _is_checked_choice(run, reach)) if protected else _chooses_target(run),
            )


class Tally:
    """Counts gadgets as they pass, so that they need not be kept."""

    def __init__(self) -> None:
        self._found = self._reachable = self._return_site = self._unconfined_store = self._stitchable = 0

    def through(self, gadgets: Iterable[Gadget]) -> Iterator[Gadget]:
        for gadget in gadgets:
            self._found += 1
            self._reachable += gadget.reachable
            self._return_site += gadget.return_site
            self._unconfined_store += gadget.unconfined_store
            self._stitchable += gadget.stitchable
            yield gadget

    @property
    def counts(self) -> GadgetCounts:
        return GadgetCounts(self._found, self._reachable, self._return_site, self._unconfined_store, self._stitchable)


def count(gadgets: Iterable[Gadget]) -> GadgetCounts:
    tally = Tally()
    for _ in tally.through(gadgets):
        pass
    return tally.counts


def counts_with_key(subject: Subject, depth: int) -> GadgetCounts | None:
    """What is left of a masked image to an attacker who has its key."""
    return count(find_gadgets(subject, depth, described=False, with_key=True)) if subject.key else None
