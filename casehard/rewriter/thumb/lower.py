"""Turns a function and its patches into items for the assembler."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from casehard.isa.instruction import NO_REGISTER, Flow, Instruction
from casehard.isa.layout import Label, word
from casehard.isa.thumb.effects import stops
from casehard.isa.thumb.encode import encode, render
from casehard.isa.thumb.items import Item, Jump, LoadLiteral, Switch, parse
from casehard.isa.thumb.registers import ALWAYS, EQ, FLAGS, HS, LR, NAMES, NE, PC
from casehard.isa.thumb.sequences import add_constant
from casehard.rewriter.program import CALLS, Function, Node, Patch, Role
from casehard.rewriter.thumb import armv6m_jumps, jumps, patches
from casehard.rewriter.thumb.transfer import balanced
from casehard.rewriter.unwinding import Serves, Within
from casehard.rewriter.values import Kind, State, number_of
from casehard.runtime.listing import Role as RoutineRole
from casehard.runtime.listing import role_of

HALT = "stay:\nb stay"
_TRAP = "udf #255"


def load_into(instruction: Instruction, register: int, is_armv6m: bool = False) -> str:
    """Returns the text of a load or move to pc, with another destination."""
    access = instruction.access
    if access is None:
        return f"mov {NAMES[register]}, {NAMES[instruction.m]}"
    if is_armv6m:
        return armv6m_jumps.pop_into(instruction, register)
    if "t" in instruction.operands:
        return render(instruction, t=register)
    if len(access.registers) == 1:
        return f"ldr {NAMES[register]}, [{NAMES[access.base]}], #4"
    return render(instruction, r=instruction.operands["r"] & ~(1 << PC) | 1 << register)


def _literal_head(instruction: Instruction) -> str:
    """Returns the text of a literal load, up to its address."""
    registers = instruction.access.registers if instruction.access else ()
    if instruction.name == "ldm":
        return f"ldrd {NAMES[registers[0]]}, {NAMES[registers[1]]}"
    return render(instruction).partition(", [")[0]


class _Lowering:
    def __init__(self, function: Function, is_armv6m: bool) -> None:
        self._function, self._is_armv6m = function, is_armv6m
        self._spend_link: set[Hashable] = set()  # labels within a computed jump, where lr is dead
        self._predecessors = function.predecessors()
        self._trees: dict[Hashable, tuple[Hashable, list[Item]]] = {}

    def items(self) -> list[Item]:
        nodes = self._function.nodes
        predicated = {member for node in nodes for member in node.predicated}
        order = [node for node in nodes if node not in predicated and (self._label(node) is node or node is nodes[0])]
        items = parse("\n".join(self._function.preamble))
        for node, following in zip(order, [*order[1:], None], strict=True):
            items += [Label(node), *self._patched(node)]
            if node.predicated:
                items += self._predicated(node, following)
            else:
                onward = node.targets[0] if node.role is Role.JUMP or node.prefers_next else node.next
                items += self._go(onward, following)
        for label, tree in self._trees.values():
            items += [Label(label), *tree]
        return list(map(self._with_link_liveness, items)) if self._is_armv6m else _calling_violations(items, nodes[0])

    def _with_link_liveness(self, item: Item) -> Item:
        """Lets a jump become a `bl` on ARMv6-M, if lr is dead at its target."""
        if not isinstance(item, Jump):
            return item
        target = item.target
        is_dead = not target.live_in >> LR & 1 if isinstance(target, Node) else target in self._spend_link
        return replace(item, spends_link=True) if is_dead else item

    def _expand(self, patch: Patch, live: int, keep: int, state: State, node: Node) -> list[Item]:
        return patches.expand(patch, live, keep, state, node.address, self._is_armv6m)

    def _label(self, node: Node) -> Hashable:
        """Returns the name to jump to for a node. For a plain tail call, that is the callee."""
        plain_tail_call = node.role is Role.TAIL_CALL and not node.edited and balanced(node.before)
        return ("function", node.callee) if plain_tail_call and not self._is_armv6m else node

    def _go(self, target: Node | None, following: Node | None) -> list[Item]:
        """Returns a jump to the target, unless that follows anyway."""
        return [] if target is None or target is following else [Jump(self._label(target))]

    def _patched(self, node: Node, in_block: bool = False) -> list[Item]:
        """Returns the node's items, with its patches."""
        if not node.edited and node.role is Role.PLAIN:
            return self._plain(node, in_block)
        items: list[Item] = []
        for patch in node.prefix:
            items += self._expand(patch, node.live_in, 0, node.before, node)
        items += self._replace(node, node.replacement) if node.replacement else self._own(node, in_block)
        if node.return_label:
            items.append(Label(node.return_label))
        if node.next is None and _could_go_on(node):
            items += parse(_TRAP)
        for patch in node.suffix if node.next else ():
            items += self._expand(patch, node.live_out, 0, node.after, node)
        return items

    def _replace(self, node: Node, patch: Patch) -> list[Item]:
        return self._expand(patch, node.live_in | node.live_out, node.reads | node.writes, node.before, node)

    def _own(self, node: Node, in_block: bool) -> list[Item]:
        """Returns the items for an instruction that no patch replaces."""
        role, instruction = node.role, node.instruction
        if role is Role.CALL:
            return [Jump(("function", node.callee), link=True)]
        if role is Role.TAIL_CALL:
            if not balanced(node.before):  # start-up code hands over, and has no caller to return to
                return [Jump(("function", node.callee), link=True), *parse(HALT)]
            return armv6m_jumps.tail_call(node) if self._is_armv6m else [Jump(("function", node.callee))]
        if role is Role.HALT:
            return parse(HALT)
        if instruction is None:
            return []
        if role is Role.BRANCH:
            target = self._label(node.next if node.prefers_next and node.next else node.targets[0])
            if instruction.name == "b":
                return [Jump(target, instruction.operands["c"] ^ node.prefers_next)]
            return [Jump(target, EQ if instruction.name == "cbz" else NE, tested=instruction.n)]
        if role is Role.JUMP:
            return parse(load_into(instruction, LR, self._is_armv6m)) if instruction.access else []
        if role is Role.SWITCH:
            return self._switch(node)
        if role is Role.COMPUTED:
            return [Jump(self._tree(node))]
        return self._plain(node, in_block)

    def _switch(self, node: Node) -> list[Item]:
        check: list[Item] = []
        if node.table and node.table.has_default:
            comparison = parse(f"cmp {NAMES[node.register]}, #{len(node.targets) - 1}")
            check = [*comparison, Jump(self._label(node.targets[-1]), HS)]
        elif not self._is_armv6m and not jumps.is_bounded(node, self._predecessors):
            check = self._replace(node, jumps.bound_check(node))
        if self._is_armv6m:
            return [*check, *armv6m_jumps.branch_table(node, self._label)]
        return [*check, Switch(node.register, tuple(map(self._label, node.targets)))]

    def _tree(self, node: Node) -> Hashable:
        """Returns the label of a computed jump's search. Jumps with the same register and targets share one."""
        key = (node.register, *node.targets)
        if key not in self._trees:
            label, tree = Serves(node), (armv6m_jumps if self._is_armv6m else jumps).search_tree(node, self._label)
            self._trees[key] = label, tree
            if not node.live_in >> LR & 1:
                self._spend_link |= {label, *(item.name for item in tree if isinstance(item, Label))}
        return self._trees[key][0]

    def _plain(self, node: Node, in_block: bool) -> list[Item]:
        instruction = node.instruction
        if instruction is None or node.predicated or instruction.name in ("pld", "pli"):
            return []
        if node.literal is not None:
            return [LoadLiteral(_literal_head(instruction), node.literal)]
        if instruction.reads >> PC & 1:
            return self._from_pc(node, instruction)
        if in_block and instruction.size == 2 and "{flags}" in instruction.syntax and node.live_out & FLAGS:
            return [encode(render(instruction))]  # outside its IT block the short form would set the flags
        return [instruction]

    def _from_pc(self, node: Node, instruction: Instruction) -> list[Item]:
        """Returns items that compute the old value of an instruction that reads pc, as no datum moves."""
        if not node.live_out & node.writes:
            return []
        result = node.after.registers[instruction.d]
        name, value, pc = NAMES[instruction.d], number_of(result, Kind.CONSTANT) or 0, node.address + 4
        if self._is_armv6m and instruction.imm is None:
            line = f"mov {name}, {{0}}" if instruction.name == "mov" else f"add {name}, {name}, {{0}}"
            listing = f"ldr {{0}}, ={pc}\n{line}"
            return self._replace(node, Patch(lambda scratch: listing.format(*scratch.names), scratch=1))
        if instruction.imm is not None or instruction.name == "mov":
            return [LoadLiteral(f"ldr {name}", word(value))]
        return parse("\n".join(add_constant(name, name, pc)))

    def _predicated(self, opener: Node, following: Node | None) -> list[Item]:
        """Returns an IT block: as it is if each member is still one instruction, or else as branches."""
        members = [node for node in opener.predicated if node.role is not Role.CONDITION]
        inside = set(opener.predicated)
        after = next((node.next for node in opener.predicated if node.next and node.next not in inside), None)
        if opener.instruction and not any(node.edited for node in opener.predicated):
            kept = [
                self._patched(node) + self._go(node.targets[0] if node.role is Role.JUMP else None, None)
                for node in members
            ]
            if all(len(items) == 1 and _may_be_predicated(items[0]) for items in kept):
                pairs = ((Label(Within(node)), items[0]) for node, items in zip(members, kept, strict=True))
                onward = [Label(Within(after))] if after else []  # a member that leaves has not changed the frame
                block = [opener.instruction, *(item for pair in pairs for item in pair), *onward]
                return [*block, *self._go(after, following)]
        return self._as_branches(opener.predicated, after) + self._go(after, following)

    def _as_branches(self, block: Sequence[Node], after: Node | None) -> list[Item]:
        order: list[Node] = []
        for choice in (node for node in block if node.role is Role.CONDITION):
            order.append(choice)
            for node in (choice.targets[0], choice.next):
                while node is not None and node in block and node.role is not Role.CONDITION:
                    order.append(node)
                    node = node.next
        items: list[Item] = []
        end = object()

        def label(node: Node | None) -> Hashable:
            return end if node is None or node is after else self._label(node)

        for node, following in zip(order, [*order[1:], after], strict=True):
            items += [Label(node), *self._patched(node, in_block=True)]
            target = node.targets[0] if node.role in (Role.JUMP, Role.CONDITION) else node.next
            if node.condition is not None and target is not following:
                items.append(Jump(label(target), node.condition))
                target = node.next
            elif node.condition is not None:
                items.append(Jump(label(node.next), node.condition ^ 1))
            if target is not None and target is not following:
                items.append(Jump(label(target)))
        return [*items, Label(end)]


def _calling_violations(items: list[Item], first: Node) -> list[Item]:
    """Turns each jump to a violation into a `bl`, out of line, so that lr says which check failed."""
    node, calls = first, list[Item]()
    for position, item in enumerate(items):
        if isinstance(item, Label) and isinstance(item.name, Node | Serves):
            node = item.name if isinstance(item.name, Node) else item.name.node
        elif isinstance(item, Jump) and role_of(item.target) is RoutineRole.VIOLATION_STUB:
            items[position] = call = Jump(item.target, link=True)
            if item.condition != ALWAYS or item.tested != NO_REGISTER:
                items[position] = replace(item, target=(label := Serves(node)))
                calls += [Label(label), call]
    return items + calls


def _could_go_on(node: Node) -> bool:
    """Returns whether the core might run on behind a node that has no successor, so that a trap is needed."""
    steps_over = node.role is Role.STOP and node.instruction is not None and not stops(node.instruction)
    return steps_over or (node.role in CALLS and not node.is_final)


def _may_be_predicated(item: Item) -> bool:
    if isinstance(item, Jump):
        return item.condition == ALWAYS
    return isinstance(item, LoadLiteral) or (isinstance(item, Instruction) and item.flow is not Flow.TABLE)


def lower(function: Function, is_armv6m: bool = False) -> list[Item]:
    return _Lowering(function, is_armv6m).items()
