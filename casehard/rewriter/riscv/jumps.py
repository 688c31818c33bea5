"""Rebuilds table jumps and computed jumps so that they can reach only their own targets."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from casehard.isa.layout import Label
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.items import Branch, Item, Jump, Slots, parse
from casehard.isa.riscv.registers import NAMES, ZERO
from casehard.model.errors import LEAVE_IT_OUT, RefusalError
from casehard.rewriter.program import Node, Patch, Role
from casehard.rewriter.riscv.patches import dead_registers

BAD_JUMP = "violation_jump"
_LARGEST_STEP = 2048

Expand = Callable[[Node, Patch, int], str]  # with the registers that are live


def _was_shifted(switch: Node, predecessors: dict[Node, list[Node]]) -> bool:
    """Returns whether the verifier will see that the offset is a multiple of four."""
    node = switch
    while len(predecessors[node]) == 1 and (node := predecessors[node][0]).role is Role.PLAIN and not node.edited:
        if node.writes >> switch.register & 1:
            return node.instruction is not None and node.instruction.name == "slli" and (node.instruction.imm or 0) >= 2
    return False


def switch(
    node: Node, predecessors: dict[Node, list[Node]], label_of: Callable[[Node], Hashable], core: Core
) -> list[Item]:
    """Returns a check of the index, and a jump into a table of jumps."""
    shift, index = node.table.indexed_at[1] if node.table else 0, NAMES[node.register]
    base, offset = (NAMES[number] for number in dead_registers(node.live_out | 1 << node.register)[:2])
    lines = [f"li {base}, {len(node.targets) << shift}", f"bgeu {index}, {base}, {BAD_JUMP}"]
    if shift != 2:
        lines.append(f"{'slli' if shift < 2 else 'srli'} {offset}, {index}, {abs(2 - shift)}")
        index = offset
    if shift and not (shift == 2 and _was_shifted(node, predecessors)):
        lines.append(f"andi {offset}, {index}, -4")
        index = offset
    lines += [f"auipc {base}, 0", f"add {base}, {base}, {index}", f"jalr zero, {8 + core.alignment}({base})"]
    return [*parse("\n".join(lines), core), Slots(tuple(map(label_of, node.targets)))]


def _count_down(jump: Node, label_of: Callable[[Node], Hashable], core: Core, expand: Expand) -> list[Item]:
    """Returns a search for where no register is free. It counts the jump's own down from target to target."""
    if jump.live_out >> jump.register & 1:
        raise RefusalError(jump.address, "no register is free at a computed jump", LEAVE_IT_OUT)
    name, reached = NAMES[jump.register], min(jump.labels)
    listing = f"li {{0}}, {reached}\nsub {name}, {name}, {{0}}"
    first = Patch(lambda scratch: listing.format(*scratch.names), scratch=1, keep=1 << jump.register)
    items = parse(expand(jump, first, jump.live_out), core)
    for address, target in _by_address(jump):
        while step := min(address - reached, _LARGEST_STEP):
            items += parse(f"addi {name}, {name}, {-step}", core)
            reached += step
        items.append(Branch("beq", jump.register, ZERO, label_of(target), via=jump.register))
    return [*items, Jump(BAD_JUMP)]


def _by_address(jump: Node) -> list[tuple[int, Node]]:
    return sorted(dict(zip(jump.labels, jump.targets, strict=True)).items(), key=lambda pair: pair[0])


def search_tree(jump: Node, label_of: Callable[[Node], Hashable], core: Core, expand: Expand) -> list[Item]:
    """Returns a binary search from a label's old address, which a pointer still holds, to its moved code."""
    free, items = dead_registers(jump.live_out | 1 << jump.register), list[Item]()
    if not free:
        return _count_down(jump, label_of, core, expand)

    def search(targets: Sequence[tuple[int, Node]]) -> None:
        if not targets:
            items.append(Jump(BAD_JUMP))
            return
        middle, lower = len(targets) // 2, object()
        items.extend(parse(f"li {NAMES[free[0]]}, {targets[middle][0]}", core))
        items.append(Branch("beq", jump.register, free[0], label_of(targets[middle][1]), via=free[0]))
        if middle:
            items.append(Branch("bltu", jump.register, free[0], lower))
        search(targets[middle + 1 :])
        if middle:
            items.append(Label(lower))
            search(targets[:middle])

    search(_by_address(jump))
    return items
