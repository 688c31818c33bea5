"""Works out how far the main stack reaches.

A stack of *fixed* size is linked among or right behind the variables, as Arm's, IAR's and TI's tools do it. Any other
grows down from the end of RAM into whatever is free, and its size is a guess.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from casehard.image.elf import STT_OBJECT
from casehard.isa.instruction import bits
from casehard.model.errors import InputError, RefusalError
from casehard.model.options import SMALLEST_STACK, Options
from casehard.model.ranges import Range, align_down, align_up
from casehard.model.settings import STACK, Setting
from casehard.planning.flash_use import PAGE
from casehard.planning.ram_use import cleared_up_to
from casehard.planning.variables import ram_sections
from casehard.rewriter.program import Program, Role, StackChange
from casehard.rewriter.stack_depth import StackNeed
from casehard.rewriter.values import Kind, number_of

LARGEST_DEFAULT_STACK = 64 << 10
_LARGEST_LINKED_STACK = 16 << 10
_KEPT_AT_RAM_END = 64  # linker scripts leave a few words there to a ROM or a bootloader
_RADIO_STACK = 1536  # what one that takes the exceptions first, as a SoftDevice does, may add to the main stack
_SPILLS = 64  # what hardened code may push beyond the original


class Extent(NamedTuple):
    """How large to take the stack, and why."""

    size: int
    reason: str | None  # None where the user has said so


@dataclass(frozen=True, kw_only=True)
class StackBounds:
    top: int
    extent: Extent
    needed: StackNeed
    seen: int = 0  # the most that it took in the boot test
    room: int = 0  # down to the variables
    is_fixed: bool = False
    is_exact: bool = True  # otherwise a fixed stack's extent takes in the variable below it, whose size is not known

    @property
    def span(self) -> Range:
        return Range(self.top - self.extent.size, self.top)

    @property
    def least(self) -> int:
        """The smallest stack that may do. With less, the firmware is known to overflow it."""
        return align_up(max(self.needed.direct, self.seen + _SPILLS if self.seen else 0), 8)

    @property
    def likely(self) -> int:
        return align_up(max(self.needed.likely, self.seen * 5 // 4, self.least), 8)

    @property
    def need_in_words(self) -> str:
        words = f"the deepest chain of known calls takes {self.needed.direct}"
        if self.seen:
            words += f", and the boot test saw {self.seen} in use"
        if self.needed.recursive is not None:
            words += f"; the function at {self.needed.recursive:#010x} can recurse, which may take any amount"
        return words


def first_sp(program: Program) -> int:
    """Returns the constant that the reset code gives sp before it uses the stack, or else the one that the core starts
    with.
    """
    reset = program.functions.get(program.vectors.get(1, -1)) if program.code_bit else None
    node = reset.nodes[0] if reset else None
    for _ in range(len(reset.nodes) if reset else 0):
        if node is None or node.instruction is None or node.role not in (Role.PLAIN, Role.JUMP):
            break
        if node.stack_change is StackChange.SWITCH:
            sources = [node.before.registers[number] for number in bits(node.instruction.reads & 0x1FFF)]
            held = number_of(sources[0], Kind.CONSTANT) if len(sources) == 1 and not node.instruction.access else None
            return (int.from_bytes(node.literal, "little") if node.literal else held) or program.initial_sp
        if node.before.registers[13] != node.after.registers[13]:
            break
        node = node.successors[0] if node.successors else None
    return program.initial_sp


def _named_by_start_up(program: Program, top: int) -> Iterator[Extent]:
    """Yields the stack's extent where start-up code hands it to Arm's C library.

    That library asks `__user_initial_stackheap` for the heap's start, the top, the heap's end and the bottom.
    """
    for function in program.functions.values() if program.code_bit else ():
        for node in function.nodes if function.referenced else ():
            if number_of(node.after.registers[1], Kind.CONSTANT) == top:
                heap, _, heap_end, bottom = (number_of(value, Kind.CONSTANT) for value in node.after.registers[:4])
                if heap and heap_end and bottom and heap <= heap_end <= bottom < top:
                    yield Extent(top - bottom, f"as the start-up code at {node.address:#010x} says")


def _stated_extents(program: Program, top: int) -> Iterator[Extent]:
    """Yields the extents that the image states outright: by a section, a symbol or its start-up code."""
    image = program.image
    for section in ram_sections(image):
        name = section.name.lower()
        if align_down(section.span.end, 8) <= top <= section.span.end and "stack" in name and "heap" not in name:
            yield Extent(top - section.address, f"the size of section {section.name}")
    for symbol in image.symbols:
        end = symbol.value + symbol.size
        if symbol.type == STT_OBJECT and symbol.size >= SMALLEST_STACK and 0 <= end - top <= 8:
            yield Extent(top - symbol.value, f"the size of {symbol.name}")
    areas = (area for function in program.functions.values() for area in function.stack_areas if area.end == top)
    yield from (Extent(area.size, "as the start-up code sets it up") for area in areas)
    yield from _named_by_start_up(program, top)


def _is_linked_in(program: Program, options: Options, bank: Range, top: int, room: int) -> bool:
    """Returns whether a file with no sections has its stack right behind the variables, and not at the end of RAM."""
    if program.image.format == "elf":
        return False
    end = bank.end if options.ram else align_up(top, PAGE)
    return (end - top > _KEPT_AT_RAM_END and room <= _LARGEST_LINKED_STACK) or bool(cleared_up_to(program, top))


def _last_variable(program: Program, bank: Range, top: int, written: set[int]) -> int:
    """Returns an address that is sure not to lie above the bottom of a stack among the variables."""
    image, highest = program.image, top - SMALLEST_STACK // 2
    ends = [symbol.value + symbol.size for symbol in image.symbols if symbol.type == STT_OBJECT]
    ends += [section.address for section in ram_sections(image)]
    ends += [stack.end for stack in program.evidence.stacks[1:]]
    return max([bank.start, *(at for at in (*ends, *program.used_by_code, *written) if at <= highest)]) & ~3


def _guess(bounds: StackBounds) -> Extent:
    """Returns a size for a stack that grows into free RAM: a share of that RAM, or what it is likely to need."""
    room = bounds.room
    size = max(min(room // 8, LARGEST_DEFAULT_STACK), min(bounds.needed.likely * 5 // 4, room * 2 // 5), bounds.least)
    size = max(size, min(bounds.seen * 5 // 4, room))
    size = align_up(size, PAGE if size > 4 * PAGE else SMALLEST_STACK)
    return Extent(min(size, align_down(room, 8)), f"out of {room} free bytes below it; {bounds.need_in_words}")


def _require_given_to_fit(bounds: StackBounds) -> None:
    size, top = bounds.extent.size, bounds.top
    if size > bounds.room:
        raise InputError(f"--stack {size} does not fit: there are {bounds.room} bytes below the first sp, {top:#010x}")
    if size < bounds.seen:
        reason = f"the boot test saw the stack take {bounds.seen} bytes, more than --stack"
        raise RefusalError(top, reason, "give a larger --stack", Setting(STACK, bounds.likely, is_guess=True))


def find_stack(
    program: Program,
    options: Options,
    top: int,
    bank: Range,
    variables: Sequence[Range],
    needed: StackNeed,
    written: set[int],
) -> StackBounds:
    """Returns what is known of the main stack. `written` holds the fixed addresses that the firmware stores to."""
    if options.exempt.external_vectors:
        needed = needed._replace(direct=needed.direct + _RADIO_STACK, likely=needed.likely + _RADIO_STACK)
    is_inside = any(span.start < top - 4 < span.end for span in variables)
    room = top - max([bank.start, *(span.end for span in variables if span.end < top)])
    seen = max((top - stack.start for stack in program.evidence.stacks[:1] if stack.start in bank), default=0)
    unsized = StackBounds(top=top, extent=Extent(0, None), needed=needed, seen=seen, room=room)
    if options.stack is not None:
        _require_given_to_fit(given := replace(unsized, extent=Extent(options.stack, None)))
        return given
    is_fixed = is_inside or _is_linked_in(program, options, bank, top, room)
    if stated := next(_stated_extents(program, top), None):
        # Where free RAM lies below it, a section may only be the least that the linker was told to leave.
        is_nominal = not is_fixed and stated.size < unsized.least <= room // 3
        if not is_nominal:
            return replace(unsized, extent=stated, is_fixed=True)
    if not is_fixed:
        return replace(unsized, extent=_guess(unsized))
    bottom = _last_variable(program, bank, top, written)
    extent = Extent(top - bottom, f"down to the last variable at {bottom:#010x}")
    return replace(unsized, extent=extent, is_fixed=True, is_exact=False)
