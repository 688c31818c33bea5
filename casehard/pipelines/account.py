"""What `harden` says of any output: its gadgets before and after, and whether it meets the policy."""

from __future__ import annotations

import re
from dataclasses import replace

from casehard.gadgets.census import count, counts_with_key, find_gadgets
from casehard.gadgets.selection import listed
from casehard.model.cost import Cost, Usage
from casehard.model.errors import RefusalError
from casehard.model.gadgets import DEFAULT_DEPTH
from casehard.model.options import ALL_PASSES
from casehard.model.ranges import merged, total_size
from casehard.pipelines import gate
from casehard.pipelines.verification import verification
from casehard.policies.evaluation import assess
from casehard.policies.policy import Policy
from casehard.reports.results import Hardening, Verification
from casehard.survey.subject import Subject

LOST_DEBUGGING = "the debug information described the old code, and was left out"
_ERASED = re.compile(rb"(?<!\xff)\xff{1024,}")


def verified(result: Subject, name: str) -> Verification:
    """Verifies an output, and refuses it if that fails. With no pass, all that can run must still decode."""
    if first := result.judgement().fatal_finding(is_protected=bool(result.options.passes)):
        place = first.function or "added code"
        reason = f"the output fails verification there, in {place}: {first.message} ({first.rule})"
        remedy = "leave out a pass, or report this image as one that casehard mishandles"
        raise RefusalError(first.address, reason, remedy)
    return verification(result, name)


def usage(result: Subject, cost: Cost) -> Usage:
    """The flash and RAM that the output uses. Erased flash inside a dump is not in use."""
    image, options = result.image, result.options
    loaded = (image.read(span.start, span.size) for span in image.loaded)
    flash, ram = merged([*options.flash, *options.spare_flash]), merged([*options.ram, *options.spare_ram])
    is_flash_known = bool(options.flash) and not (options.facts and options.facts.external_flash)
    return Usage(
        flash_used=sum(len(_ERASED.sub(b"", data)) for data in loaded),
        flash_size=total_size(flash) if is_flash_known else None,
        ram_used=cost.ram_in_use,
        ram_size=total_size(ram) if options.ram else None,
    )


def account(
    source: Subject,
    result: Subject,
    image: str,
    found: Verification,
    assumptions: tuple[str, ...],
    policy: Policy | None,
    list_gadgets: bool,
) -> Hardening:
    """The result of `harden` for a verified output. The caller adds its counts and notes."""
    depth, passes = policy.depth if policy else DEFAULT_DEPTH, result.options.passes
    before, check = count(find_gadgets(source, depth, described=False)), None
    if policy and policy.checks_anything:
        check = gate.judge([assess(result, found.image, policy, list_gadgets)], policy)
        assessment = check.images[0]
    else:
        gadgets = listed(find_gadgets(result, depth, described=list_gadgets))
        assessment = replace(found.assessment, summary=count(gadgets), gadgets=gadgets if list_gadgets else ())
        assessment = assessment if passes else replace(assessment, passed=True, findings=(), rules=())
    return Hardening(
        image=image,
        output=found.image,
        arch=source.arch,
        passes=tuple(applied for applied in ALL_PASSES if applied in passes),
        counts={},
        flash_before=total_size(source.image.loaded),
        flash_after=total_size(result.image.loaded),
        gadgets_before=before,
        gadgets_after=assessment.summary or before,
        verification=found,
        check=check,
        assumptions=assumptions,
        notes=(),
        assessment=replace(assessment, summary_before=before, assumptions=assumptions),
        gadgets_with_key=counts_with_key(result, depth),
    )
