"""The changes to the firmware's own code. The MPU confines every store but those to the system registers.

In what a task can run, no store can reach those:

str r1, [r0, #8]     →    strt r1, [r0, #8]
mov sp, r7           →    bic  r7, r7, #0x80000000
                          mov  sp, r7

A handler of the kernel gives the MPU back as it found it:

bx lr                →    b domain_leave
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial

from casehard.isa.instruction import NO_REGISTER, Access, Instruction
from casehard.isa.thumb.arithmetic import displacement, is_move
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import CONTROL, IP, LR, NAMES, NUMBERS, SP
from casehard.isa.thumb.sequences import load_constant
from casehard.model.errors import RefusalError
from casehard.passes.thumb import cfi
from casehard.passes.thumb.protected_stores import keep_vector_table
from casehard.passes.thumb.stack_pointer import new_sp_into
from casehard.passes.thumb.store_hardening import drop_privilege
from casehard.passes.thumb.tasks import require_privilege
from casehard.planning.thumb.stores import writes_mpu
from casehard.rewriter.liveness import live_on_entry
from casehard.rewriter.program import Function, Node, Patch, Program, Role, Scratch
from casehard.rewriter.thumb.lower import load_into
from casehard.runtime.domains import ENTER, LEAVE, through
from casehard.runtime.domains.layout import DROP, STACKS_END

_LARGEST_FRAME = 1 << 20
_KEEP_LINK, _LEAVE_WITH_LINK = "push {r0, lr}", f"pop {{r0, lr}}\nb {LEAVE}"


def leave_protection_alone(program: Program, function: Function, has_traps: bool) -> None:
    """Refuses code that takes what belongs to the routines: the MPU, privilege, VTOR and one `svc` number."""
    for node, _, access in function.stores():
        if writes_mpu(node, access):
            raise RefusalError(node.address, "the firmware sets up the MPU itself", "choose the other passes")
    for node, found in ((node, node.instruction) for node in function.nodes if node.instruction):
        if found.name == "msr" and found.operands.get("k") == CONTROL:
            require_privilege(node, found, function)
        if has_traps and found.name == "svc" and found.code[0] == DROP:
            raise RefusalError(node.address, f"the added routines need `svc #{DROP}`", 'choose mode = "mpu"')
    try:
        keep_vector_table(program, function, Core())
    except RefusalError as refusal:  # its remedy is a pass that does not go with this one
        raise RefusalError(refusal.address, refusal.reason, "choose the other passes") from refusal


def _goes_through_sp(access: Access) -> bool:
    """Returns whether an access stays near sp, which lies far from the system registers."""
    return access.base == SP and access.index == NO_REGISTER


def _replaces_sp(instruction: Instruction) -> bool:
    """Returns whether the instruction does more to sp than add a small constant."""
    if not instruction.writes >> SP & 1:
        return False
    if access := instruction.access:
        loads_sp = not access.store and not access.floating and SP in access.registers
        return loads_sp or access.base != SP or not access.writeback
    step = displacement(instruction) if instruction.n == SP else None
    return step is None or abs(step) > _LARGEST_FRAME


def _bounded_sp(node: Node, instruction: Instruction, scratch: Scratch) -> str:
    """The listing for a write to sp that keeps it below the system registers."""
    new = scratch.names[0] if scratch.names else NAMES[instruction.m]
    lines = new_sp_into(node, instruction, NUMBERS[new], Core())
    return "\n".join([*lines, f"bic {new}, {new}, #{STACKS_END}", f"mov sp, {new}"])


def confine(function: Function) -> int:
    """Keeps a function's stores and its sp from the system registers.

    Returns the number of stores that were rewritten.
    """
    loose = [store for store in function.stores() if not _goes_through_sp(store[2]) and not store[0].replacement]
    for store in loose:
        drop_privilege(*store)
    for node in function.nodes:
        if (instruction := node.instruction) and _replaces_sp(instruction):
            node.replace(Patch(partial(_bounded_sp, node, instruction), int(not is_move(instruction)), moves_sp=True))
    return len(loose)


def _leave(node: Node, instruction: Instruction) -> None:
    """Replaces the end of an exception by a branch to the routine that restores the MPU."""
    if node.literal:
        link = load_constant("lr", int.from_bytes(node.literal, "little"))
    else:
        link = load_into(instruction, LR) if instruction.access or instruction.m != LR else ""
    node.replace(Patch(f"{link}\nb {LEAVE}"))


def check_calls(function: Function, is_kernel_handler: bool) -> int:
    """Checks a function's indirect calls, and returns their number."""
    count = cfi.check_calls(function, _LEAVE_WITH_LINK if is_kernel_handler else None, Core(), lambda *_: None)
    for node in function.with_role(Role.INDIRECT_TAIL_CALL) if is_kernel_handler else ():
        if node.replacement and isinstance(listing := node.replacement.listing, str):
            node.replacement = Patch(listing.replace("bl check_", f"{_KEEP_LINK}\nbl check_"))
    return count


def end_exceptions(function: Function, aliases: dict[str, Hashable]) -> None:
    """Leads the ways into and out of an exception through the routines, in a function of the kernel.

    One that is no handler may still end an exception, to start a thread.
    """
    roles = (Role.RESUME, Role.RETURN, Role.TAIL_CALL) if function.is_handler else (Role.RESUME,)
    if function.is_handler:
        function.preamble.append(through(ENTER))
    for node in function.with_role(*roles):
        if node.instruction is None:
            aliases[name := f"function_{node.callee:x}"] = ("function", node.callee)
            node.replace(Patch(f"{_KEEP_LINK}\nbl {name}\n{_LEAVE_WITH_LINK}"))
        else:
            _leave(node, node.instruction)


def _keeping_ip(program: Program, services: Sequence[Function]) -> list[Function]:
    """The services across which a caller really keeps a value in ip.

    An `svc` counts as reading ip, but is given none unless its own function sets it.
    """
    ignored_reads: dict[Node, int] = {}
    for function in program.all_functions():
        traps = [node for node in function.nodes if node.instruction and node.instruction.name == "svc"]
        if traps and not any(node.writes >> IP & 1 for node in function.nodes if node not in traps):
            ignored_reads |= dict.fromkeys(traps, 1 << IP)
    live = live_on_entry(program, ignored_reads)
    return [service for service in services if live[service] >> IP & 1]


def require_free_ip(program: Program, services: Sequence[Function]) -> None:
    """Refuses a service whose callers keep a value in ip: its entry stub changes that, as a linker's veneer may."""
    suspects = [service for service in services if service.nodes[0].live_in >> IP & 1]
    for service in suspects and _keeping_ip(program, suspects):
        reason = f"a caller of {program.name_of(service.address)} keeps a value in ip, which its entry stub needs"
        raise RefusalError(service.address, reason, "remove it from domains.services")
