"""Finds what stands in the way of rewriting on any architecture."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from casehard.image.elf import SHF_EXECINSTR
from casehard.image.image import Image
from casehard.image.imx_boot import ivt_of
from casehard.image.nxp_header import rom_check
from casehard.image.signed import signed_container
from casehard.model.errors import AUDIT_INSTEAD, LEAVE_IT_OUT, RefusalError
from casehard.model.ranges import Range, align_down
from casehard.model.settings import EXTERNAL, Setting
from casehard.rewriter.lifting.walk import Body, Problem
from casehard.rewriter.program import CALLS, Program, Role

NULL_PAGE = 0x100  # optional hooks that were not linked are null, and the firmware tests them
_USUAL_ROM = 64 << 10
_NAME_IT = "name that code as external, if you trust it"


def foreign_call(image: Image, site: int, target: int) -> RefusalError:
    """Returns the refusal for a call to code that the image does not hold where it runs."""
    if image.initial_address(target) != target:
        return RefusalError(site, f"the function at {target:#010x} runs from RAM", AUDIT_INSTEAD)
    reason = f"a call to {target:#010x} goes into ROM or another image"
    return RefusalError(site, reason, _NAME_IT, Setting(EXTERNAL, [Range(target, target + 2)]))


def call_through_rom(site: int, table: int) -> RefusalError:
    """Returns the refusal for a call through a ROM's table. The ROM's size in its remedy is a guess."""
    reason = f"a call through the table at {table:#010x} goes into ROM or another image"
    start = align_down(table, _USUAL_ROM)
    return RefusalError(site, reason, _NAME_IT, Setting(EXTERNAL, [Range(start, start + _USUAL_ROM)], is_guess=True))


def _refusal_for(program: Program, entry: int, problem: Problem, built_for: str) -> RefusalError:
    if problem.outside is not None:
        return foreign_call(program.image, problem.address, problem.outside)
    remedy = f"casehard follows plain {built_for} code with ordinary calls and returns; {LEAVE_IT_OUT}"
    return RefusalError(problem.address, problem.reason, remedy, program.leaving_out(entry))


def from_problems(
    program: Program, bodies: Sequence[Body], unexplained: Mapping[int, Problem], built_for: str
) -> list[RefusalError]:
    """Returns a refusal for each place where lifting stopped, and notes them in `program.loose_ends`."""
    problems = [*((body.walk.entry, problem) for body in bodies for problem in body.problems), *unexplained.items()]
    program.loose_ends = {*unexplained, *(problem.address for _, problem in problems)}
    return [_refusal_for(program, entry, problem, built_for) for entry, problem in problems]


def _returns_on_another_stack(program: Program) -> Iterator[RefusalError]:
    """Refuses a function that sets sp and returns.

    The lifter takes a new sp for a fresh start, so the caller of such a function would never go on.
    """
    callers = program.referenced_functions()
    for address in sorted({node.callee or 0 for function in callers for node in function.with_role(Role.CALL)}):
        callee = program.functions.get(address)
        if callee and not any(callee.with_role(*CALLS)):
            for node in (node for node in callee.with_role(Role.HALT) if node.before.switched):
                yield RefusalError(node.address, "a function gives sp a new value, and returns", AUDIT_INSTEAD)


def _stale_boot_header(image: Image, table: int) -> Iterator[RefusalError]:
    """Refuses an image whose boot header would no longer describe it."""
    remedy = "harden the plain image from before the header was filled in, and give that to NXP's image tool"
    if check := rom_check(image, table):
        yield RefusalError(table, f"the image has an NXP boot header, by which the boot ROM {check}", remedy)
    if (ivt := ivt_of(image)) and ivt.is_copied:
        reason = "the image has an i.MX RT boot header, by which the boot ROM copies only its old length to RAM"
        yield RefusalError(ivt.address, reason, remedy)


def in_whole_image(program: Program) -> Iterator[RefusalError]:
    image, code_bit = program.image, program.code_bit
    yield from _returns_on_another_stack(program)
    if container := signed_container(image):
        yield RefusalError(container.address, container.reason, container.remedy)
    if code_bit:
        yield from _stale_boot_header(image, program.vector_table.start)
    for section in image.sections:
        if section.flags & SHF_EXECINSTR and section.load_address not in (None, section.address):
            pointers = [address for address in program.mentioned if address & 1 == code_bit and address in section.span]
            if pointers and not image.read(section.address, 2):
                yield foreign_call(image, min(pointers) - code_bit, min(pointers) - code_bit)


def one_for_each_address(refusals: Iterable[RefusalError]) -> list[RefusalError]:
    first: dict[int, RefusalError] = {}
    for refusal in refusals:
        first.setdefault(refusal.address, refusal)
    return list(first.values())
