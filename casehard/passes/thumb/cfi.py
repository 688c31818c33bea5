"""Control-flow integrity: an indirect call goes through a routine that wants a label before its target.

blx r3      →    bl check_r3
bx  r3      →    b  check_r3

ARMv6-M has one such routine, for a target in ip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from casehard.image.image import Image
from casehard.isa.layout import Address, Label, word
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.items import Item, Jump, LoadLiteral, parse
from casehard.isa.thumb.registers import EQ, IP, LO, NAMES, NE
from casehard.isa.thumb.sequences import is_immediate, load_constant
from casehard.model.errors import LEAVE_IT_OUT, RefusalError
from casehard.rewriter.program import POINTER_CALLS, Function, Node, Patch, Role
from casehard.rewriter.thumb.lower import HALT, load_into
from casehard.rewriter.thumb.transfer import balanced
from casehard.runtime.thumb import label_word

_ONE_COMPARISON = (0xDE, 0x00)
_ARMV6M_TAIL_CALL = "push {r0, r1}\nldr r0, =check_ip+3\nbx r0"  # enters behind the routine's own push


def unused_labels(image: Image) -> Iterator[int]:
    """Yields the labels that occur nowhere in the image, the cheapest to compare first."""
    for number in (*_ONE_COMPARISON, *range(1, 0xDE)):
        if next(image.occurrences(word(label_word(number))), None) is None:
            yield label_word(number)


def _target_in_register(node: Node) -> tuple[list[str], int]:
    """Returns the lines that put the call's target in a register, and that register."""
    instruction = node.instruction
    if node.literal is not None:
        return [load_constant("ip", int.from_bytes(node.literal, "little"))], IP
    if instruction is None or (instruction.access and IP in instruction.access.registers):
        raise RefusalError(node.address, "an indirect jump leaves no register for its check", LEAVE_IT_OUT)
    if instruction.name == "mov":  # which ignores the Thumb bit
        return [f"orr ip, {NAMES[node.register]}, #1"], IP
    return ([], node.register) if 0 <= node.register <= IP else ([load_into(instruction, IP)], IP)


def _target_in_ip(node: Node) -> tuple[list[str], int]:
    """Does the same on ARMv6-M, where the register is always ip."""
    if node.instruction is None or node.instruction.name != "mov":
        return [load_into(node.instruction, IP, is_armv6m=True)] if node.instruction else [], IP
    with_thumb_bit = [f"mov r0, {NAMES[node.register]}", "movs r1, #1", "orrs r0, r0, r1", "mov ip, r0"]
    return ["push {r0, r1}", *with_thumb_bit, "pop {r0, r1}"], IP


def shortcut_listing(register: int, targets: Sequence[int]) -> list[Item]:
    """Returns a routine that goes straight to one of these functions, or else on to the check.

    ldr  ip, =FUNCTION
    subs ip, r3, ip
    beq  FUNCTION
    b    check_r3
    """
    pointer, first = NAMES[register], targets[0]
    items = [*parse(f"{load_constant('ip', first + 1)}\nsubs ip, {pointer}, ip"), Jump(("function", first), EQ)]
    for target in targets[1:]:
        far = f"{load_constant('ip', target + 1)}\ncmp {pointer}, ip"
        items += parse(f"cmp ip, #{target - first}" if is_immediate(target - first) else far)
        items.append(Jump(("function", target), EQ))
    return [*items, Jump(f"check_{pointer}")]


def table_listing(register: int, entries: Sequence[int], is_armv6m: bool) -> list[Item]:
    """Returns a routine that searches the sorted entries of a table. Any other pointer is a violation.

    ldr  ip, =FUNCTION
    cmp  r3, ip
    beq  FUNCTION
    blo  lower_entries
    ...
    b    violation_call
    """
    pointer, not_found = NAMES[register], object()

    def compare(entry: int) -> list[Item]:
        if not is_armv6m:
            return [*parse(f"{load_constant('ip', entry + 1)}\ncmp {pointer}, ip"), Jump(("function", entry), EQ)]
        other, moved = object(), LoadLiteral("ldr r0", Address(("function", entry), 1))
        test = parse(f"ldr r0, ={entry + 1}\ncmp ip, r0")
        return [*test, Jump(other, NE), moved, *parse("mov ip, r0\npop {r0}\nbx ip"), Label(other)]

    def search(part: Sequence[int]) -> list[Item]:
        if not part:
            return [Jump(not_found)]
        middle, lower = len(part) // 2, object()
        if not middle:
            return compare(part[0]) + search(())
        return [
            *compare(part[middle]),
            Jump(lower, LO),
            *search(part[middle + 1 :]),
            Label(lower),
            *search(part[:middle]),
        ]

    items = [*search(entries)[:-1], Label(not_found)]
    if is_armv6m:  # a `bl` would hide from the violation's record which call it was
        return [*parse("push {r0}"), *items, *parse("ldr r0, =violation_call+1\nbx r0")]
    return [*items, Jump("violation_call")]


def check_calls(function: Function, leave: str | None, core: Core, shortcut: Callable[[Node, int], str | None]) -> int:
    """Leads each call through a pointer through the check, and returns their number.

    A dispatched handler must not return except by the listing `leave`.
    """
    calls = list(function.with_role(*POINTER_CALLS))
    for node in calls:
        lines, register = _target_in_ip(node) if core.is_armv6m else _target_in_register(node)
        stub = shortcut(node, register) if node.table_entries or not lines else None
        routine = stub or f"check_{NAMES[register]}"
        if node.role is Role.INDIRECT_CALL:
            lines.append(f"bl {routine}")
        elif leave or not balanced(node.after):
            lines += [f"bl {routine}", leave or HALT]
        elif not core.is_armv6m:
            lines.append(f"b {routine}")
        else:  # a shortcut is entered behind its push too
            lines.append(f"push {{r0}}\nldr r0, ={stub}+3\nbx r0" if stub else _ARMV6M_TAIL_CALL)
        node.replace(Patch("\n".join(lines)))
    return len(calls)
