"""Control-flow integrity: an indirect call goes through a routine that wants a label before its target.

jalr a5      →    mv  t1, a5
                  jal check
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from casehard.image.image import Image
from casehard.isa.riscv.items import add_constant
from casehard.isa.riscv.registers import NAMES, ZERO
from casehard.model.ranges import Range
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import POINTER_CALLS, Function, Node, Patch, Role
from casehard.rewriter.riscv.lower import HALT

_ONE_ADDITION = (*range(2047, 0, -1), *range(0xF801, 0x1_0000))


def unused_labels(image: Image, window: Range) -> Iterator[int]:
    """Yields the halfwords that the window lacks. Their two bytes differ, so that no filler makes one."""
    data = image.read(window.start - 2, window.size + 2)
    used = {data[offset : offset + 2] for offset in range(0, len(data), 2)}
    labels = (label for label in _ONE_ADDITION if label >> 8 != label & 0xFF)
    return (label for label in labels if label.to_bytes(2, "little") not in used)


def stop_null_calls(function: Function) -> None:
    """Makes a violation of each call to address 0, which the linker leaves where a weak function is missing."""
    for node in function.with_role(*POINTER_CALLS):
        if node.register == ZERO:
            node.replace(Patch("j violation_call"))


def shortcut_listing(targets: Sequence[int]) -> str:
    """Returns a routine that goes straight to the function that t1 points to, or else on to the check."""
    return "".join(f"li t2, {at}\nbne t1, t2, not_{at}\nj function_{at:x}\nnot_{at}:\n" for at in targets) + "j check"


def table_listing(entries: Sequence[int]) -> str:
    """Returns a routine that searches the sorted entries of a table for t1. Any other pointer is a violation."""

    def search(part: Sequence[int]) -> list[str]:
        if not part:
            return ["j not_found"]
        middle = len(part) // 2
        at, lower, higher = part[middle], part[:middle], part[middle + 1 :]
        lines = [f"li t2, {at}", f"bne t1, t2, not_{at}", f"j function_{at:x}", f"not_{at}:"]
        if not lower:
            return lines + search(higher)
        return [*lines, f"bltu t1, t2, below_{at}", *search(higher), f"below_{at}:", *search(lower)]

    return "\n".join([*search(entries)[:-1], "not_found:", "j violation_call"])


def check_calls(function: Function, frames: Frames, routine_for: Callable[[Node], str]) -> int:
    """Leads each call through a pointer through the check, and returns their number."""
    calls = list(function.with_role(*POINTER_CALLS))
    for node in calls:
        offset = node.instruction.imm or 0 if node.instruction and node.register != ZERO else 0
        lines = add_constant("t1", NAMES[node.register], offset)
        routine = routine_for(node)
        if node.role is Role.INDIRECT_CALL:
            lines.append(f"jal ra, {routine}")
        else:
            comes_back = frames.balanced(node.before) and not function.is_handler
            lines += [f"j {routine}"] if comes_back else [f"jal ra, {routine}", HALT]
        node.replace(Patch("\n".join(lines)))
    return len(calls)
