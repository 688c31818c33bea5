"""`gadgets`: lists and counts an image's gadgets."""

from __future__ import annotations

import os
from dataclasses import replace

from casehard.gadgets.census import Tally, counts_with_key, find_gadgets
from casehard.gadgets.selection import GadgetFilter, folded, listed, select
from casehard.model.assessment import Assessment
from casehard.model.options import Options
from casehard.pipelines.common import PathLike, Progress, open_subject
from casehard.reports.results import GadgetCensus
from casehard.survey.regions import regions


def census(
    image: PathLike, options: Options, depth: int, wanted: GadgetFilter | None, fold: bool, progress: Progress
) -> GadgetCensus:
    name, subject = os.fspath(image), open_subject(image, options)
    subject.require_unmasked()
    progress("scanning")
    everything, chosen = Tally(), Tally()
    found = everything.through(find_gadgets(subject, depth))
    filtered = wanted not in (None, GadgetFilter())
    gadgets = listed(chosen.through(select(subject, found, wanted)) if wanted and filtered else found)
    gadgets = tuple(folded(gadgets)) if fold else gadgets
    assessment = Assessment(
        image=name,
        passed=True,
        arch=subject.arch,
        flash=sum(span.size for span in subject.image.loaded),
        properties=tuple(replace(verdict, claimed=None) for verdict in subject.derivation.verdicts),
        summary=everything.counts,
        callable=subject.derivation.callable,
        regions=regions(subject),
        not_analysed=tuple(subject.not_analysed),
        assumptions=(*subject.all_assumptions, *subject.derivation.caveats()),
        gadgets=gadgets,
    )
    return GadgetCensus(
        image=name,
        arch=subject.arch,
        depth=depth,
        summary=everything.counts,
        selected=chosen.counts if filtered else None,
        not_analysed=assessment.not_analysed,
        assumptions=assessment.assumptions,
        gadgets=gadgets,
        assessment=assessment,
        with_key=counts_with_key(subject, depth),
        callable=assessment.callable,
    )
