"""Wins back the instruction that `strt` costs where it has no negative offset and no write-back.

add r3, sp, #72             add  r3, sp, #8          top:  cmp r3, r2        top:  cmp r3, r2
add r2, r3, r0, lsl #2  →   add  r2, r3, r0, lsl #2        beq out       →         beq out
str r1, [r2, #-64]          strt r1, [r2]            body: (store)           body: (store)
                                                           b top                   cmp r3, r2; bne body
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from casehard.isa.instruction import NO_REGISTER, Access, Instruction
from casehard.isa.thumb.arithmetic import displacement
from casehard.isa.thumb.registers import FLAGS, NAMES, PC, SP
from casehard.isa.thumb.sequences import add_constant
from casehard.rewriter.program import Function, Node, Patch, Role

_LOOK_BACK, _LONGEST_BODY, _LONGEST_TEST = 8, 6, 2
_LARGEST_OFFSET = 4095
_SINGLE = {"ldr", "ldrb", "ldrh", "ldrsb", "ldrsh", "str", "strb", "strh"}


def _plain_access(node: Node, base: int) -> tuple[Instruction, Access] | None:
    found = node.instruction
    access = found.access if found and found.name in _SINGLE else None
    if not found or not access or access.base != base or access.writeback or access.index != NO_REGISTER:
        return None
    return None if access.registers[0] in (base, SP, PC) else (found, access)


def _users(store: Node, base: int, sources: Mapping[Node, Sequence[Node]]) -> list[Node]:
    """Returns the store, the loads through its base, and last the addition of a constant that the base comes from.

    Returns none if other code would see a change to that constant.
    """
    found, node = [store], store
    for _ in range(_LOOK_BACK):
        if len(sources[node]) != 1 or (node := sources[node][0]).role is not Role.PLAIN or not node.instruction:
            break
        step = node.instruction
        if node.predicated or (node.edited and (node.reads | node.writes) >> base & 1):
            break
        if node.writes >> base & 1:
            if node.writes & FLAGS & node.live_out or step.n in (NO_REGISTER, PC):
                break
            if displacement(step) is not None:
                return [*found, node]
            if step.name != "add" or step.n in (step.m, SP) or (step.n != base and node.live_out >> step.n & 1):
                break
            base = step.n
        elif node.reads >> base & 1:
            if not (pair := _plain_access(node, base)) or pair[1].store or base != (store.instruction or step).n:
                break
            found.append(node)
    return []


def fold_offset(store: Node, sources: Mapping[Node, Sequence[Node]]) -> bool:
    """Moves a store's negative offset into the addition that makes its base. Returns whether that was done."""
    base = store.instruction.n if store.instruction else NO_REGISTER
    own = None if base in (NO_REGISTER, SP) else _plain_access(store, base)
    if not own or own[1].offset >= 0 or store.live_out >> base & 1:
        return False
    *users, origin = _users(store, base, sources) or [store]
    accesses, shift = list(filter(None, (_plain_access(node, base) for node in users))), own[1].offset
    in_reach = all(0 <= access.offset - shift <= _LARGEST_OFFSET for _, access in accesses)
    if not (origin.instruction and users and in_reach):
        return False
    first = origin.instruction
    lines = add_constant(NAMES[first.d], NAMES[first.n], (displacement(first) or 0) + shift)
    if len(lines) > 1 or first.d == SP:
        return False
    origin.replace(Patch("\n".join(lines)))
    for node, (found, access) in zip(users, accesses, strict=True):
        operands = f"{NAMES[access.registers[0]]}, [{NAMES[base]}, #{access.offset - shift}]"
        node.replace(Patch(f"{found.name}t {operands}" if access.store else f"{found.name} {operands}"))
    return True


def _line(start: Node | None, most: int) -> list[Node]:
    """Returns the nodes from `start` up to and with the first that is not plain."""
    line: list[Node] = []
    while start and len(line) < most and start.role is Role.PLAIN and start.instruction and not start.predicated:
        line.append(start)
        start = start.next
    return [*line, start] if start else []


def _steps_pointer(node: Node) -> bool:
    access = node.access
    return bool(node.replacement and access and access.store and access.writeback)


def rotate_loops(function: Function) -> None:
    """Replaces the jump back to a loop's test, as code built for size has it, with a copy of the test."""
    for jump in list(function.with_role(Role.JUMP)):
        test = _line(jump.targets[0], _LONGEST_TEST)
        branch = test[-1].instruction if test and test[-1].role is Role.BRANCH else None
        if not branch or branch.name != "b" or jump.edited or not jump.instruction or jump.instruction.name != "b":
            continue
        bodies = (_line(successor, _LONGEST_BODY) for successor in test[-1].successors)
        body = next((line for line in bodies if line and line[-1] is jump and any(map(_steps_pointer, line))), None)
        if body is None or any(node.edited for node in test):
            continue
        copies = [replace(node) for node in test]
        for node, following in zip([body[-2], *copies], copies, strict=False):
            node.next = following
        if any(jump in node.successors for node in function.nodes):
            function.nodes.append(function.nodes.pop(position := function.nodes.index(jump)))
        else:
            del function.nodes[position := function.nodes.index(jump)]
        function.nodes[position:position] = copies
        copies[-1].prefers_next = copies[-1].next is body[0]
