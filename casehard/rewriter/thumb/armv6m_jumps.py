"""Jumps on ARMv6-M, which has no table branch, and no long branch that leaves lr alone."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from casehard.isa.instruction import Instruction
from casehard.isa.layout import Address, Label
from casehard.isa.thumb.items import Item, Jump, LoadLiteral, Switch, parse
from casehard.isa.thumb.registers import EQ, FLAGS, HI, HS, LOW, LR, NAMES, NE, PC, register_list
from casehard.model.errors import LEAVE_IT_OUT, RefusalError
from casehard.rewriter.program import Node
from casehard.rewriter.thumb.jumps import BAD_JUMP
from casehard.rewriter.thumb.patches import dead_registers, spillable

_ROWS = 96  # so that each row of a table reaches the long branch behind it
LabelOf = Callable[[Node], Hashable]


def _no_register(node: Node) -> RefusalError:
    return RefusalError(node.address, "no register is free for a long jump", LEAVE_IT_OUT)


def pop_into(instruction: Instruction, register: int) -> str:
    """Returns the listing of `pop {..., pc}`, with a high register in place of pc."""
    others = [other for other in (instruction.access.registers if instruction.access else ()) if other != PC]
    first = NAMES[others[0] if others else 0]
    lines = [] if others else [f"push {{{first}}}"]
    lines += [f"ldr {first}, [sp, #{4 * max(1, len(others))}]", f"mov {NAMES[register]}, {first}"]
    return "\n".join([*lines, f"pop {register_list(others or [0])}", "add sp, sp, #4"])


def through_register(target: Hashable, register: int) -> list[Item]:
    """Returns a jump to any address, which changes nothing but that register."""
    name, address = NAMES[register], Address(target, 1)
    if register in LOW:
        return [LoadLiteral(f"ldr {name}", address), *parse(f"bx {name}")]
    return [*parse("push {r0}"), LoadLiteral("ldr r0", address), *parse(f"mov {name}, r0\npop {{r0}}\nbx {name}")]


def tail_call(node: Node) -> list[Item]:
    free = dead_registers(node.live_in | 1 << LR)
    if not free:
        raise _no_register(node)
    return through_register(("function", node.callee), free[0])


def branch_table(switch: Node, label_of: LabelOf) -> list[Item]:
    """Returns a check of the index, and a jump into a table. It changes the flags, as the old code did."""
    live, index = switch.live_out, switch.register
    free = dead_registers(live)
    if not free:
        raise _no_register(switch)
    carrier = index if index in free and index in LOW else free[0]
    work = carrier if carrier in LOW else spillable(switch.before, 0)[0]
    name, restore = NAMES[work], ""
    items = [] if work == carrier else parse(f"push {{{name}}}")
    if work != carrier:
        restore = f"mov {NAMES[carrier]}, {name}\npop {{{name}}}"
    if work != index:
        items += parse(f"mov {name}, {NAMES[index]}")
    for first in range(0, len(switch.targets), _ROWS):
        targets = switch.targets[first : first + _ROWS]
        beyond = object() if first + _ROWS < len(switch.targets) else BAD_JUMP
        rows = {target: object() for target in targets}
        items += [*parse(f"cmp {name}, #{len(targets) - 1}"), Jump(beyond, HI)]
        items += [*parse(f"lsls {name}, {name}, #1\n{restore}"), Switch(carrier, tuple(map(rows.get, targets)))]
        items += [item for target, row in rows.items() for item in (Label(row), Jump(label_of(target)))]
        if beyond is not BAD_JUMP:
            items += [Label(beyond), *parse(f"subs {name}, {name}, #{_ROWS}")]
    return items


def search_tree(jump: Node, label_of: LabelOf) -> list[Item]:
    """Returns a search like that of `jumps.search_tree`, with each old address as a literal."""
    live, pointer = jump.live_out | 1 << jump.register, NAMES[jump.register]
    free = [number for number in dead_registers(live) if number in LOW]
    work = NAMES[(free or [number for number in spillable(jump.before, 1 << jump.register) if number in LOW])[0]]
    first, last = ([], []) if free else ([f"push {{{work}}}"], [f"pop {{{work}}}"])
    if live & FLAGS:
        others = [NAMES[number] for number in dead_registers(live | 1 << LR) if NAMES[number] != work]
        if not others:
            raise RefusalError(jump.address, "flags are live across a computed jump", LEAVE_IT_OUT)
        first, last = [f"mrs {others[0]}, apsr", *first], [f"msr apsr_nzcvq, {others[0]}", *last]
    items = parse("\n".join(first))

    def search(targets: Sequence[tuple[int, Node]]) -> None:
        if len(targets) > 1:
            middle, upper = len(targets) // 2, object()
            items.extend([*parse(f"ldr {work}, ={targets[middle][0]}\ncmp {pointer}, {work}"), Jump(upper, HS)])
            search(targets[:middle])
            items.append(Label(upper))
            search(targets[middle:])
            return
        for address, target in targets:  # with the Thumb bit or without
            items.extend(parse(f"ldr {work}, ={-address}\nadd {work}, {work}, {pointer}\nlsrs {work}, {work}, #1"))
            if last:
                items.extend([Jump(BAD_JUMP, NE), *parse("\n".join(last)), Jump(label_of(target))])
                return
            items.append(Jump(label_of(target), EQ))
        items.append(Jump(BAD_JUMP))

    search(sorted(zip(jump.labels, jump.targets, strict=True), key=lambda pair: pair[0]))
    return items
