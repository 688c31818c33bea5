"""What the lifter needs to know about Thumb and its compilers."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction, bits
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import CALLEE_SAVED, FLAGS, IP, LR, PC, SP, flags_tested
from casehard.isa.thumb.summary import THUMB
from casehard.rewriter.lifting.dialect import Dialect
from casehard.rewriter.lifting.walk import Body, Key, Knowledge, Step, Tag
from casehard.rewriter.program import Node, Role
from casehard.rewriter.thumb import pointers, transfer
from casehard.rewriter.thumb.walk import ThumbWalk

_LONGEST_LEAF_PATH = 200
_SEMIHOSTING = 0xAB


def _effects(node: Node, step: Step, instruction: Instruction) -> None:
    """Fills in the registers that the node reads, writes and jumps through."""
    node.reads, node.writes = instruction.reads & ~(1 << PC), instruction.writes & ~(1 << PC)
    if step.table:
        node.register, node.table = step.table.index, step.table
        node.reads = 1 << node.register
    elif step.literal and instruction.access:
        node.reads &= ~(1 << instruction.access.base)
    elif step.role in (Role.JUMP, Role.HALT) and not instruction.access:
        node.reads = 0
    elif instruction.name in ("bx", "blx", "mov") and step.role is not Role.PLAIN:
        node.register = instruction.m


def _gather_block(nodes: dict[Key, Node], key: Key, it: Instruction) -> list[Node]:
    """Returns the nodes of an IT block, and of the block that continues it if the walk took them as one."""
    members, address = [], key.address + 2
    for _ in it_conditions(it.operands["c"]):
        choice, member = (nodes.get(Key(key.context, address, tag)) for tag in (Tag.CHOICE, Tag.PREDICATED))
        members += [node for node in (choice, member) if node]
        if member is None or member.instruction is None:
            return members
        address += member.instruction.size
    onward = Key(key.context, address, Tag.PREDICATED)
    if onward in nodes and (more := nodes[onward].instruction) and more.name == "it":
        members += [nodes[onward], *_gather_block(nodes, onward, more)]
    return members


class Thumb(Dialect):
    frames, entry_state, walk, code_bit = transfer.FRAMES, transfer.ENTRY_STATE, ThumbWalk, 1
    nops = (0xBF00, 0x46C0)
    padding = (0x0000, *nops, 0xD4D4, 0xFFFF)
    saves_link = staticmethod(pointers.saves_link)
    addresses_built = staticmethod(pointers.addresses_built)
    data_in_code = staticmethod(pointers.data_in_code)
    find_labels = staticmethod(pointers.find_labels)

    def decode_at(self, image: Image, address: int) -> Instruction | None:
        return decode(image.read(address, 4))

    def has_prologue(self, image: Image, address: int) -> bool:
        first = decode(image.read(address, 4))
        if first and not self.saves_link(first) and first.writes >> SP & 1 and first.name in ("push", "sub"):
            first = decode(image.read(address + first.size, 4))  # room for variadic arguments comes first
        return self.saves_link(first)

    def starts_function(self, known: Knowledge, address: int) -> bool:
        for _ in range(_LONGEST_LEAF_PATH):
            instruction = decode(known.image.read(address, 4))
            if instruction is None:  # data, unless it is an instruction that only audits know
                return THUMB.summarize(known.image.read(address, 4)) is None
            if known.is_function(address) or self.saves_link(instruction):
                return True
            if instruction.flow is Flow.INDIRECT_JUMP:
                return instruction.name == "bx" and instruction.m == LR
            if instruction.writes >> LR & 1 or instruction.flow in (Flow.TABLE, Flow.TRAP):
                return False
            address += instruction.imm or 0 if instruction.flow is Flow.JUMP else instruction.size
        return False

    def may_be_extension(self, image: Image, address: int) -> bool:
        return 0xE800 <= (image.number(address, 2) or 0) < 0xFFFF

    def may_be_tail_call(self, jump: Instruction) -> bool:
        return jump.name == "b"

    def is_left_to_linker(self, jump: Instruction) -> bool:
        return jump.size == 4 and abs(jump.imm or 0) < (2000 if jump.flow is Flow.JUMP else 240)

    def uses_garbage(self, body: Body) -> bool:
        flags_set = False
        for key, step in sorted(body.steps.items()):
            if (instruction := step.instruction) is None or key.address < body.walk.entry:
                continue
            tests_flags = instruction.reads & FLAGS and not instruction.sets_flags and instruction.name != "mrs"
            if instruction.code == b"\0\0" or (tests_flags and not flags_set):
                return True
            flags_set = flags_set or bool(instruction.writes & FLAGS) or step.role is Role.CALL
            access = instruction.access
            if instruction.name not in ("mov", "svc", "movt", "bfi"):
                used = 1 << access.base if access and access.store else instruction.reads
                if any(map(body.walk.states[key].holds_entry_value, bits(used & (CALLEE_SAVED | 1 << IP)))):
                    return True
        return False

    def may_not_be_passed(self, instruction: Instruction) -> bool:
        is_breakpoint = instruction.name == "bkpt" and instruction.imm != _SEMIHOSTING
        return is_breakpoint or instruction.name in ("isb", "dsb")  # behind a store that pends PendSV or resets

    def own_labels(self, body: Body) -> set[Key]:
        steps = body.steps.values()
        ways_back = {step.next for step in steps if step.role is Role.INDIRECT_CALL and step.substitute and step.next}
        return ways_back | {target for step in steps if step.role is Role.COMPUTED for target in step.targets}

    def complete(self, node: Node, step: Step, key: Key, nodes: dict[Key, Node]) -> None:
        if step.instruction and step.instruction.name == "it" and key.tag is Tag.PREDICATED:
            node.instruction = None  # so the joint block becomes branches
        elif node.instruction:
            _effects(node, step, node.instruction)
            node.predicated = _gather_block(nodes, key, node.instruction) if node.instruction.name == "it" else ()
        elif step.condition is not None:
            node.reads = flags_tested(step.condition)
