"""Rebuilds table jumps and computed jumps so that they can reach only their own targets."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from casehard.isa.layout import Label
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.items import Branch, Item, Jump, Slots, parse
from casehard.isa.riscv.registers import NAMES
from casehard.model.errors import RefusalError
from casehard.rewriter.program import Node, Role
from casehard.rewriter.riscv.patches import dead_registers

BAD_JUMP = "violation_jump"


def _was_shifted(switch: Node, predecessors: dict[Node, list[Node]]) -> bool:
    """Whether the verifier will see that the offset is a multiple of four."""
    node = switch
    while len(predecessors[node]) == 1 and (node := predecessors[node][0]).role is Role.PLAIN and not node.edited:
        if node.writes >> switch.register & 1:
            return node.instruction is not None and node.instruction.name == "slli" and (node.instruction.imm or 0) >= 2
    return False


def switch(
    node: Node, predecessors: dict[Node, list[Node]], label_of: Callable[[Node], Hashable], core: Core
) -> list[Item]:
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


def search_tree(jump: Node, label_of: Callable[[Node], Hashable], core: Core) -> list[Item]:
    """A label's address keeps its old value, so a binary search finds the code that it now stands for."""
    free, items = dead_registers(jump.live_out | 1 << jump.register), list[Item]()
    if not free:
        raise RefusalError(jump.address, "no register is free at a computed jump", "use a switch statement here")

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

    search(sorted(dict(zip(jump.labels, jump.targets, strict=True)).items(), key=lambda pair: pair[0]))
    return items
