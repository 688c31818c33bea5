"""Finds where a call may go whose target is worked out: an address that gets its Thumb bit, or a base plus a distance.

The start-up tables of Arm's and IAR's linkers hold such targets, and no word in them equals a pointer.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER, Instruction, bits
from casehard.rewriter.lifting.walk import Body, Key
from casehard.rewriter.program import POINTER_CALLS
from casehard.rewriter.values import Kind, number_of

_WORD = 0xFFFF_FFFF
_LOOK_BACK = 24
_WIDEST_ROW = 8  # words; a table ends where as many in a row lead to no function
_SIGNS = {"add": 1, "sub": -1}
_SETS_BIT = ("orr", "add", "addw")  # with the operand 1


class Recipe(NamedTuple):
    """How one call makes its target from a stored word."""

    sets_bit: bool
    signs: frozenset[int]  # with which the word may be added to a base
    anchors: frozenset[int]  # the bases that are constants


AS_STORED = Recipe(True, frozenset(), frozenset())


def _recipe(body: Body, key: Key, jump: Instruction) -> Recipe | None:
    """Follows a call's target back to the loads that it comes from. Returns None if it is called as it was loaded."""
    walk, needed = body.walk, jump.reads
    sets_bit = jump.name == "mov"  # which ignores the bit
    signs, anchors = set[int](), set[int]()
    for source in islice(walk.earlier_keys(key), _LOOK_BACK) if jump.access is None else ():
        instruction, state = walk.steps[source].instruction, walk.states[source]
        if instruction is None or instruction.d == NO_REGISTER or not needed >> instruction.d & 1:
            needed &= ~instruction.writes if instruction else -1
            continue
        operands = [register for register in bits(instruction.reads) if register < len(state.registers)]
        if instruction.name in _SIGNS and instruction.imm is None:
            signs.add(_SIGNS[instruction.name])
            held = (state.constant(register) for register in operands)
            anchors.update(number for number in held if number)
        elif instruction.name == "orr" or (instruction.name in _SETS_BIT and instruction.imm == 1):
            sets_bit = True
        needed &= ~instruction.writes
        needed |= 0 if instruction.access else sum(1 << register for register in operands)
    return Recipe(sets_bit, frozenset(signs), frozenset(anchors)) if sets_bit or signs else None


def recipes_of(body: Body) -> set[Recipe]:
    calls = (
        (key, step.instruction)
        for key, step in body.steps.items()
        if step.role in POINTER_CALLS and step.instruction and not step.known_target
    )
    return {recipe for key, jump in calls if (recipe := _recipe(body, key, jump))}


def addresses_in(image: Image, body: Body) -> set[int]:
    """Returns where a function's tables may start: its constants, and words that it loads from the image.

    Such a word may be an address, or a distance from where it lies.
    """
    found = set[int]()
    for key, step in body.steps.items():
        held = (number_of(value, Kind.CONSTANT) for value in step.after.registers)
        found.update(number for number in held if number)
        access = step.instruction.access if step.instruction and not step.literal else None
        if access and not access.store and access.index == NO_REGISTER:
            base = body.walk.states[key].constant(access.base)
            for offset in range(access.offset, access.offset + access.size, 4) if base else ():
                if base and (word := image.number(image.initial_address(base + offset))):
                    found.update((word, base + word & _WORD))
    return found


def _targets_of_row(recipe: Recipe, start: int, row: int, word: int) -> Iterator[int]:
    if recipe.sets_bit:
        yield word & ~1
    for sign in recipe.signs if word else ():
        for base in (row, start, *recipe.anchors):
            yield base + sign * word & _WORD & ~1


def targets_of(
    image: Image, recipe: Recipe, starts: Iterable[int], code: Collection[int], may_be_function: Callable[[int], bool]
) -> set[int]:
    """Returns the functions that the recipe makes of these addresses, and of the tables that may lie at them."""
    found = set[int]()
    for start in starts:
        if recipe.sets_bit and may_be_function(start & ~1):
            found.add(start & ~1)
        row, misses = start, 0
        while start % 4 == 0 and misses < _WIDEST_ROW and row not in code:
            if (word := image.number(image.initial_address(row))) is None:
                break
            hits = set(filter(may_be_function, _targets_of_row(recipe, start, row, word)))
            row, misses = row + 4, 0 if hits else misses + 1
            found |= hits
    return found
