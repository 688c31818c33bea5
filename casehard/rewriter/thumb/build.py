"""Turns a finished walk into a function of the program model."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.isa.instruction import Instruction
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import LR, PC, flags_tested
from casehard.model.ranges import Range, merged
from casehard.rewriter.program import Function, Node, Role
from casehard.rewriter.thumb.explore import Body
from casehard.rewriter.thumb.walk import Key, Step, Tag


def _effects(node: Node, step: Step, instruction: Instruction) -> None:
    node.reads, node.writes = instruction.reads & ~(1 << PC), instruction.writes & ~(1 << PC)
    if step.table:
        node.register = step.table.index
        node.reads = 1 << node.register
    elif step.literal and instruction.access:
        node.reads &= ~(1 << instruction.access.base)
    elif step.role is Role.JUMP and not instruction.access:
        node.reads = 0
    elif instruction.name in ("bx", "blx", "mov") and step.role is not Role.PLAIN:
        node.register = instruction.m


def _node(image: Image, key: Key, step: Step, body: Body) -> Node:
    node = Node(key.address, step.instruction, body.walk.states[key], step.after, step.role)
    node.callee, node.condition, node.stack_change = step.callee, step.condition, step.stack_change
    if step.literal:
        node.literal = image.read(step.literal.start, step.literal.size)
    if step.instruction:
        _effects(node, step, step.instruction)
    elif step.condition is not None:
        node.reads = flags_tested(step.condition)
    elif step.role is Role.TAIL_CALL:
        node.reads = 1 << LR
    return node


def _gather_block(nodes: dict[Key, Node], key: Key, it: Instruction) -> list[Node]:
    members, address = [], key.address + 2
    for _ in it_conditions(it.operands["c"]):
        choice, member = (nodes.get(Key(key.context, address, tag)) for tag in (Tag.CHOICE, Tag.PREDICATED))
        members += [node for node in (choice, member) if node]
        if member is None or member.instruction is None:
            break
        address += member.instruction.size
    return members


def build_function(image: Image, body: Body) -> Function:
    entry, steps = body.walk.entry, body.steps
    order = sorted(steps, key=lambda key: (key.tag is Tag.TAIL, key.context, key.address < entry, key.address, key.tag))
    nodes = {key: _node(image, key, steps[key], body) for key in order}
    absorbed = {address for step in steps.values() if step.table for address in step.table.absorbed}
    for key, node in nodes.items():
        step = steps[key]
        node.next = nodes[step.next] if step.next else None
        node.targets = tuple(nodes[target] for target in step.targets)
        if step.role is Role.COMPUTED:
            node.labels = tuple(target.address for target in step.targets)
        if step.instruction and step.instruction.name == "it":
            node.predicated = _gather_block(nodes, key, step.instruction)
        if key.address in absorbed:
            node.instruction, node.reads, node.writes = None, 0, 0
    data = (step.table.data if step.table else step.literal for step in steps.values())
    code = merged(Range(address, address + size) for address, size, _ in body.instructions())
    return Function(entry, list(nodes.values()), code, merged(span for span in data if span))
