"""Who can reach what, by the PMP and through the monitor."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, permutations

from casehard.image.image import Image
from casehard.model.findings import Rule
from casehard.model.ranges import Range, common, covered, without
from casehard.runtime.enclaves.shipped import KERNEL_CSRS_SIZE
from casehard.verify import rules
from casehard.verify.enclaves.boot import Boot, Member

Fault = tuple[Rule, int, str]


def kernel_csrs(boot: Boot) -> Range:
    return Range(boot.table.kernel_csrs, boot.table.kernel_csrs + KERNEL_CSRS_SIZE)


def _private_ram(boot: Boot, member: Member) -> list[Range]:
    return [member.plan.ram, kernel_csrs(boot)] if member.number == 0 else [member.plan.ram]


def _through_monitor(boot: Boot, member: Member) -> Iterator[Fault]:
    """Yields what the monitor would do for a party that the party could not do itself."""
    plan, rights = member.plan, member.rights
    reads = [plan.flash, *(window.span for window in plan.windows)]
    writes = [*_private_ram(boot, member), *(window.span for window in plan.windows if window.is_writable)]
    for verb, wanted, granted in (("read", reads, rights.read), ("write", writes, rights.write)):
        for span in without(wanted, granted):
            yield rules.OPEN_ENCLAVE, span.start, f"{member.name} can have the monitor {verb} {span}"


def _through_pmp(image: Image, boot: Boot, member: Member) -> Iterator[Fault]:
    """Yields what a party's own PMP entries open of the monitor, the image and unmeasured code."""
    rights = member.rights
    for name, closed in boot.closed:
        for span in common(rights.reach, [closed]):
            yield rules.OPEN_ENCLAVE, span.start, f"{member.name} can reach {name} at {span}"
    for span in common(rights.write, image.loaded):
        yield rules.OPEN_ENCLAVE, span.start, f"{member.name} can write the image at {span}"
        yield rules.UNMEASURED_CODE, span.start, f"{member.name} can change {span} after it is measured"
    for span in without(rights.execute, [member.plan.flash]):
        yield rules.UNMEASURED_CODE, span.start, f"{member.name} can run {span}, which is not measured"


def faults(image: Image, boot: Boot) -> Iterator[Fault]:
    for (name, one), (other_name, other) in combinations(boot.closed, 2):
        if one.overlaps(other):
            yield rules.NO_MONITOR, one.start, f"{name} overlaps {other_name}"
    for jump in boot.jumps:
        if not covered(jump, [boot.members[0].plan.flash]):
            yield rules.UNMEASURED_CODE, jump.start, "the way to the first stage lies outside the kernel's flash"
    for member in boot.members:
        yield from _through_pmp(image, boot, member)
        yield from _through_monitor(boot, member)
    for member, owner in permutations(boot.members, 2):
        for span in common(member.rights.reach, [owner.plan.flash, *_private_ram(boot, owner)]):
            yield rules.OPEN_ENCLAVE, span.start, f"{member.name} can reach the memory of {owner.name} at {span}"


def devices_and_buffers(boot: Boot, member: Member) -> list[Range]:
    """Returns what a party reaches beside its own flash and RAM."""
    return without(member.rights.reach, [member.plan.flash, *_private_ram(boot, member)])
