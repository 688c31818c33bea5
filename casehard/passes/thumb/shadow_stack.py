"""The shadow stack: a return address that is spilled is also kept, and fetched, at a fixed distance from its slot.

push {r4, lr}      →    push {r4, lr}
                        sub  r4, sp, #DISTANCE
                        str  lr, [r4, #4]

pop {r4, pc}       →    pop  {r4, lr}
                        sub  lr, sp, #DISTANCE
                        ldr  pc, [lr, #-4]
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from casehard.isa.instruction import Access, Instruction
from casehard.isa.thumb.registers import LR, NAMES, PC, SP
from casehard.isa.thumb.sequences import add_constant
from casehard.model.errors import RefusalError
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch
from casehard.rewriter.thumb.lower import load_into
from casehard.rewriter.thumb.transfer import address_of, depth, is_return_address
from casehard.rewriter.values import Kind, number_of

# An exception's own frame covers this much below sp, so no handler touches its shadow.
RED_ZONE = 32


def shadow_access(operation: str, value: str, via: str, distance: int, offset: int) -> list[str]:
    """Loads or stores the shadow of the word at sp + offset. A fault handler may not step over a 32-bit access."""
    far = offset if offset > 4095 else 0
    return [*add_constant(via, "sp", distance + far), f"{operation}.w {value}, [{via}, #{offset - far}]"]


def probe_stack(scratch: str) -> str:
    """Faults if sp is in the guard, where a word has no shadow."""
    return f"ldrt {scratch}, [sp]"


def _moves(function: Function, store: bool) -> Iterator[tuple[Node, Instruction, Access, int, int]]:
    """Where the return address goes to or comes from the stack: also its register and its slot."""
    for node in function.nodes:
        access = node.instruction.access if node.instruction else None
        if (
            node.instruction
            and access
            and access.store == store
            and access.base == SP
            and access.width == 4
            and not access.floating
        ):
            start = number_of(address_of(access, node.before), Kind.STACK)
            for position, register in enumerate(access.registers if start is not None else ()):
                slot = (start or 0) + 4 * position
                if is_return_address(node.before.registers[register] if store else node.before.slots.get(slot)):
                    yield node, node.instruction, access, register, slot


def _save(register: int, distance: int, offset: int, scratch: Scratch) -> str:
    return "\n".join(shadow_access("str", NAMES[register], scratch.names[0], distance, offset + scratch.sp_shift))


def _reload(node: Node, instruction: Instruction, access: Access, register: int, offset: int, distance: int) -> None:
    """`offset` is from sp after the instruction to the slot."""
    via = NAMES[LR if register == PC else register]
    others = [other for other in access.registers if other != register and node.live_out >> other & 1]
    if offset >= -RED_ZONE:
        first = add_constant("sp", "sp", access.writeback)
        if others and register != PC:
            node.insert_after(Patch("\n".join(shadow_access("ldr", via, via, distance, offset))))
            return
        lines = [
            *([load_into(instruction, LR)] if others else first),
            *shadow_access("ldr", NAMES[register], via, distance, offset),
        ]
    elif not others:
        lines = [
            *shadow_access("ldr", via, via, distance, offset + access.writeback),
            *add_constant("sp", "sp", access.writeback),
        ]
        lines += ["bx lr"] * (register == PC)
    else:
        raise RefusalError(node.address, "the return address is popped from too far below sp", "restore it last")
    node.replace(Patch("\n".join(lines)))


def protect_returns(function: Function, distance: int) -> bool:
    """Returns whether the function uses the shadow."""
    reloads = [
        move for move in _moves(function, store=False) if move[0].role is Role.RETURN or move[0].live_out >> move[3] & 1
    ]
    if not reloads:
        return False
    slots = {slot for *_, slot in reloads}
    for node, _, _, register, slot in _moves(function, store=True):
        if slot in slots:
            offset = slot + (depth(node.after) or 0)
            node.insert_after(Patch(partial(_save, register, distance, offset), scratch=1, keep=1 << register))
    for node, instruction, access, register, slot in reloads:
        _reload(node, instruction, access, register, slot + (depth(node.after) or 0), distance)
    return True
