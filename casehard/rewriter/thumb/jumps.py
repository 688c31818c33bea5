"""Rebuilds table jumps and computed jumps so that they can reach only their own targets."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from casehard.isa.layout import Label
from casehard.isa.thumb.items import Item, Jump, parse
from casehard.isa.thumb.registers import EQ, FLAGS, HI, HS, LO, LS, LT, NAMES, NE, register_list
from casehard.isa.thumb.sequences import add_constant, is_immediate
from casehard.rewriter.program import Node, Patch, Role
from casehard.rewriter.thumb.patches import dead_registers, spillable

BAD_JUMP = "violation_jump"


def is_bounded(switch: Node, predecessors: dict[Node, list[Node]]) -> bool:
    """Returns whether every way here passes a comparison of the very register that indexes the table."""
    node, extra = switch, None
    while len(predecessors[node]) == 1 and not node.edited:
        follower, node = node, predecessors[node][0]
        instruction = node.instruction
        changes_index = node.writes >> switch.register & 1
        if changes_index or node.role not in (Role.PLAIN, Role.BRANCH, Role.JUMP) or node is switch:
            return False
        if instruction is None:
            continue
        condition = instruction.operands.get("c") if node.role is Role.BRANCH else None
        if extra is None and condition in (HI, HS, LO, LS):
            extra = {LS: 1, LO: 0}.get(condition ^ 1 if follower is node.next else condition)
        elif extra is not None and node.writes & FLAGS:
            compared = instruction.name == "cmp" and instruction.n == switch.register and not node.edited
            return compared and instruction.imm is not None and instruction.imm + extra <= len(switch.targets)
    return False


def bound_check(switch: Node) -> Patch:
    """Returns the check of a switch's index against the size of its table."""
    index, count = NAMES[switch.register], len(switch.targets)
    if is_immediate(count):
        return Patch(f"cmp {index}, #{count}\nbhs {BAD_JUMP}", sets_flags=True)
    listing = f"mov {{0}}, #{count}\ncmp {index}, {{0}}\nbhs {BAD_JUMP}"
    return Patch(lambda scratch: listing.format(*scratch.names), scratch=1, sets_flags=True)


def search_tree(jump: Node, label_of: Callable[[Node], Hashable]) -> list[Item]:
    """Returns a binary search from a label's old address, which a pointer still holds, to its moved code."""
    live = jump.live_out | 1 << jump.register
    wanted = 2 if live & FLAGS else 1
    free = dead_registers(live)[:wanted]
    others = [number for number in spillable(jump.before, 1 << jump.register) if number not in free]
    spilled = others[: wanted - len(free)]
    rest, *keeper = (NAMES[number] for number in (*free, *spilled))
    first = [f"mrs {name}, apsr" for name in keeper]
    last = [f"msr apsr_nzcvq, {name}" for name in keeper]
    if spilled:
        first, last = [f"push {register_list(spilled)}", *first], [*last, f"pop {register_list(spilled)}"]
    items = parse("\n".join([*first, f"bic {rest}, {NAMES[jump.register]}, #1"]))

    def search(targets: Sequence[tuple[int, Node]], subtracted: int) -> None:
        if not targets:
            items.append(Jump(BAD_JUMP))
            return
        middle = len(targets) // 2
        (address, target), lower, other = targets[middle], object(), object()
        items.extend(parse("\n".join([*add_constant(rest, rest, subtracted - address), f"cmp {rest}, #0"])))
        if last:
            items.extend([Jump(other, NE), *parse("\n".join(last)), Jump(label_of(target)), Label(other)])
        else:
            items.append(Jump(label_of(target), EQ))
        if middle:
            items.append(Jump(lower, LT))
        search(targets[middle + 1 :], address)
        if middle:
            items.append(Label(lower))
            search(targets[:middle], address)

    search(sorted(zip(jump.labels, jump.targets, strict=True), key=lambda pair: pair[0]), 0)
    return items
