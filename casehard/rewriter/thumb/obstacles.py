"""What firmware may do that no rewritten image could keep doing."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.image.image import SHF_EXECINSTR, Image
from casehard.isa.thumb.registers import PC
from casehard.model.errors import RefusalError
from casehard.rewriter.program import Function, Node, Program, Role
from casehard.rewriter.thumb.transfer import address_of
from casehard.rewriter.thumb.walk import Problem
from casehard.rewriter.values import Kind, number_of

_NULL_PAGE = 0x100  # optional hooks that were not linked are null, and the firmware tests them
_CODE_REGION_END = 0x2000_0000
_SIGNED_MAGICS = {0x96F3_B83D: "an MCUboot"}


def _runs_from_ram(image: Image, address: int) -> bool:
    return image.initial_address(address) != address


def _belongs_to(image: Image, address: int) -> bool:
    return any(address in segment.running or address in segment.loaded for segment in image.segments)


def _foreign_call(image: Image, site: int, target: int) -> RefusalError:
    if _runs_from_ram(image, target):
        return RefusalError(site, f"the function at {target:#010x} runs from RAM", "link it into flash")
    reason = f"a call to {target:#010x} goes into ROM or another image"
    return RefusalError(site, reason, "link that code into this image, or leave the call out")


def refusal_for(image: Image, problem: Problem) -> RefusalError:
    if problem.outside is not None:
        return _foreign_call(image, problem.address, problem.outside)
    remedy = "check that this is ARMv7-M or ARMv8-M code that a compiler could have made, and not a context switch"
    return RefusalError(problem.address, problem.reason, remedy)


def _pointer_source(node: Node, predecessors: dict[Node, list[Node]]) -> int | None:
    """The fixed address from which a call's target was loaded, through any number of tables."""
    register = node.register
    for _ in range(16):
        if register < 0 or len(predecessors[node]) != 1:
            return None
        node = predecessors[node][0]
        if node.writes >> register & 1:
            access = node.instruction.access if node.instruction and node.literal is None else None
            if access is None:
                return None
            if (address := number_of(address_of(access, node.before), Kind.CONSTANT)) is not None:
                return address
            register = access.base
    return None


def _indirect_calls(program: Program, function: Function) -> Iterator[RefusalError]:
    image, calls = program.image, list(function.with_role(Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL))
    predecessors = function.predecessors() if calls else {}
    for node in calls:
        target = number_of(node.before.registers[node.register], Kind.CONSTANT) if 0 <= node.register < PC else None
        target = int.from_bytes(node.literal, "little") if node.literal else target
        if target is not None and target >= _NULL_PAGE and not image.read(target & ~1, 2):
            yield _foreign_call(image, node.address, target & ~1)
        source = _pointer_source(node, predecessors)
        if source is not None and _NULL_PAGE <= source < _CODE_REGION_END and not _belongs_to(image, source):
            reason = f"a call through the table at {source:#010x} goes into ROM or another image"
            yield RefusalError(node.address, reason, "link that code into this image, or leave the call out")


def _reads_own_code(program: Program, function: Function) -> Iterator[RefusalError]:
    """A loop or a callee that is given the image's first address, as a checksum is."""
    start = program.vector_table.start
    for node in function.nodes if start else ():
        access = node.instruction.access if node.instruction else None
        walked = number_of(address_of(access, node.before), Kind.NEAR) if access and not access.store else None
        passed = None
        if node.callee is not None:
            passed = next(
                (start for value in node.before.registers[:2] if number_of(value, Kind.CONSTANT) == start), None
            )
            passed = passed if _loads_in_a_loop(program.functions[node.callee]) else None
        if passed is not None or (walked is not None and 0 <= walked - start <= 4):
            reason = "the firmware reads its own image, to copy it or to checksum it"
            yield RefusalError(node.address, reason, "build it without that step, or apply the step after hardening")


def _loads_in_a_loop(function: Function) -> bool:
    loads = any(
        node.instruction and node.instruction.access and not node.instruction.access.store for node in function.nodes
    )
    return loads and any(target.address <= node.address for node in function.nodes for target in node.targets)


def _whole_image(program: Program) -> Iterator[RefusalError]:
    image = program.image
    if kind := _SIGNED_MAGICS.get(image.number(image.loaded[0].start) or 0):
        reason = f"the image is in {kind} signed container"
        yield RefusalError(image.loaded[0].start, reason, "harden the unsigned image, then sign it")
    index, table = image.section(".ARM.exidx") or image.section(".ARM"), image.section(".ARM.extab")
    if index and table and table.size and {index.address, index.span.end} <= program.mentioned:
        yield RefusalError(
            index.address, "the image unwinds its stack for C++ exceptions", "build it with -fno-exceptions"
        )
    for section in image.sections:
        if section.flags & SHF_EXECINSTR and section.load_address not in (None, section.address):
            pointers = [address for address in program.mentioned if address & 1 and address in section.span]
            if pointers:
                yield _foreign_call(image, min(pointers) - 1, min(pointers) - 1)


def find_obstacles(program: Program) -> Iterator[RefusalError]:
    yield from _whole_image(program)
    for function in program.all_functions():
        yield from _indirect_calls(program, function)
        yield from _reads_own_code(program, function)
