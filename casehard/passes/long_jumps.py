"""Where `setjmp` is called, and where its caller's token goes."""

from __future__ import annotations

from dataclasses import dataclass

from casehard.model.errors import ONLY_CHECK_CALLS, RefusalError
from casehard.model.settings import ONLY_CFI
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node, Program, Role
from casehard.rewriter.values import Kind, number_of

Places = list[tuple[Node, int]]  # each with the token's distance from sp before it


@dataclass(frozen=True)
class Site:
    label: str
    token_offset: int  # from sp at the call
    token: int


def no_long_jump(node: Node) -> RefusalError:
    return RefusalError(
        node.address, "the firmware switches stacks in a way that is no longjmp", "choose --pass cfi", ONLY_CFI
    )


def _saves_context(function: Function, frames: Frames) -> bool:
    """`setjmp` is whatever stores both its return address and its caller's sp through a pointer."""
    saved = [
        node.before.registers[register]
        for node in function.nodes
        if node.instruction
        and (access := node.instruction.access)
        and access.store
        and access.base != frames.sp
        and not access.floating
        for register in access.registers
    ]
    return any(map(frames.is_return_address, saved)) and any(number_of(value, Kind.STACK) == 0 for value in saved)


def setjmp_functions(program: Program, frames: Frames) -> set[int]:
    if not any(next(function.with_role(Role.LONG_JUMP), None) for function in program.all_functions()):
        return set()
    found = {address for address, function in program.functions.items() if _saves_context(function, frames)}
    tails = {
        address: {node.known_callee for node in function.with_role(Role.TAIL_CALL, Role.INDIRECT_TAIL_CALL)}
        for address, function in program.functions.items()
    }
    while wrappers := {address for address, callees in tails.items() if callees & found} - found:
        found |= wrappers
    return found


def fibre_assumptions(program: Program, frames: Frames) -> list[str]:
    """A function that both saves a context and jumps to another gets the checks of a `longjmp`."""
    return [
        f"the function at {function.address:#010x} goes only to a frame that is still live; a fibre switch will fail"
        for function in program.functions.values()
        if next(function.with_role(Role.LONG_JUMP), None) and _saves_context(function, frames)
    ]


def token_places(function: Function, calls: list[Node], frames: Frames, width: int) -> tuple[Places, Places]:
    """The calls, before which the token is written below the return address, and the nodes that give its slot up."""
    slots = {min(frames.return_slots(call.before), default=0) - width for call in calls}
    slot, armed, cleared = min(slots), Places(), Places()
    for call in calls:
        now = frames.depth(call.before)
        if now is None or len(slots) > 1 or not -now <= slot < -width:
            reason = "setjmp is called from a frame whose size is not fixed"
            raise RefusalError(call.address, reason, ONLY_CHECK_CALLS, ONLY_CFI)
        armed.append((call, slot + now))
    for node in function.nodes:
        before, after = frames.depth(node.before), frames.depth(node.after)
        if after is not None and after < -slot and (before is None or before >= -slot):
            if before is None:
                reason = "a frame that called setjmp ends in one step from an unknown size"
                raise RefusalError(node.address, reason, ONLY_CHECK_CALLS, ONLY_CFI)
            cleared.append((node, slot + before))
    return armed, cleared
