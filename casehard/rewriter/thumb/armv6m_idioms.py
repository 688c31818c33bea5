"""How ARMv6-M code makes up for the long branch, the table branch and the `stm` of high registers that it lacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER, Flow, Instruction
from casehard.isa.thumb.arithmetic import is_move
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.registers import CALLEE_SAVED, LR, PC, SP
from casehard.model.ranges import Range
from casehard.rewriter.lifting.walk import Key, Step, Walk
from casehard.rewriter.thumb.tables import bound_of
from casehard.rewriter.values import Kind, State, Value

_LONGEST_SEARCH = 400  # instructions
_LOW_SAVED = (4, 5, 6, 7)
_SAVE_THEM, _RELOAD_THEM = b"\xf0\xc0", b"\xf0\xc8"  # stm and ldm r0!, {r4-r7}
_COPY_LINK = b"\x76\x46"  # mov r6, lr


def _loads_context(image: Image, address: int, instruction: Instruction) -> bool:
    """Returns whether this and a nearby move set sp and lr, as in `longjmp`, which ignores lr but is called."""
    if not is_move(instruction) or instruction.d not in (SP, LR):
        return False
    following = (decode(image.read(address + offset, 2)) for offset in (2, 4, 6))
    return any(other and is_move(other) and {other.d, instruction.d} == {SP, LR} for other in following)


def ignores_link(image: Image, target: int) -> bool:
    """Returns whether the code overwrites or pops lr before it reads it. A `bl` to it is only a jump."""
    seen, pending, is_sure = set[int](), [target], False
    while pending and len(seen) < _LONGEST_SEARCH:
        if (address := pending.pop(0)) in seen:
            continue
        seen.add(address)
        instruction = decode(image.read(address, 4))
        if instruction is None or instruction.reads >> LR & 1 or instruction.name in ("push", "msr"):
            return False
        if _loads_context(image, address, instruction):
            return False
        if instruction.writes >> LR & 1 or instruction.name == "pop":
            is_sure = True
        elif instruction.name == "bx" or (instruction.d == SP and instruction.name == "sub"):
            return False
        elif instruction.flow in (Flow.JUMP, Flow.BRANCH):
            target = address + (instruction.imm or 0)
            pending += [target, address + 2] if instruction.flow is Flow.BRANCH else [target]
        elif instruction.flow is Flow.NEXT:
            is_sure |= bool(instruction.writes & CALLEE_SAVED)  # no function does so before it has pushed
            pending.append(address + instruction.size)
    return is_sure


def reloaded(image: Image, entry: int, load: Instruction, after: State) -> State:
    """Returns the state after an `ldm`, with r4 to r7 restored if this is `setjmp`.

    It moves the high registers through those, and then loads them back from its buffer.
    """
    if load.code != _RELOAD_THEM or image.read(entry, 2) != _SAVE_THEM or _COPY_LINK not in image.read(entry, 16):
        return after
    registers = (Value(Kind.ENTRY, at, False) if at in _LOW_SAVED else held for at, held in enumerate(after.registers))
    return State(tuple(registers), after.slots, after.switched)


def _last_write(earlier: list[tuple[int, Instruction]], register: int, start: int) -> int | None:
    return next((at for at in range(start, len(earlier)) if earlier[at][1].writes >> register & 1), None)


def _table(walk: Walk, key: Key, register: int, entered: Counter[Key]) -> Range | None:
    """Returns the table of `cmp; bhi; lsls rI, #2; ldr rN, [rTABLE, rI]; mov pc, rN`.

    Unoptimised code adds the two registers before the load.
    """
    earlier, later = list[tuple[int, Instruction]](), key
    for address, instruction in walk.earlier(key):  # as far as there is only one way here
        if entered[later] != 1:
            break
        earlier.append((address, instruction))
        later = Key(key.context, address)
    at = _last_write(earlier, register, 0)
    if at is None or (load := earlier[at][1]).name != "ldr" or load.n in (SP, PC) or load.imm:
        return None
    if load.m == NO_REGISTER and (at := _last_write(earlier, load.n, at + 1)) is None:
        return None
    address, adder = earlier[at]
    if adder.name not in ("ldr", "add") or adder.m == NO_REGISTER or (adder is not load and adder.name != "add"):
        return None
    if (state := walk.states.get(Key(key.context, address))) is None:
        return None
    for base, index in ((adder.n, adder.m), (adder.m, adder.n)):
        start, shift = state.constant(base), _last_write(earlier, index, at + 1)
        if start is not None and shift is not None and (earlier[shift][1].name, earlier[shift][1].imm) == ("lsl", 2):
            count = bound_of(earlier[shift][1].m, earlier[shift + 1 :], earlier[shift][0])
            return Range(start, start + 4 * count) if count else None
    return None


def bounded_tables(walk: Walk, steps: dict[Key, Step], sites: Iterable[tuple[Key, Instruction]]) -> dict[Key, Range]:
    """Returns the tables of addresses that these jumps read, where a comparison tells their length."""
    moves = [(key, jump) for key, jump in sites if jump.name == "mov"]
    entered = Counter(key for step in steps.values() for key in (*step.targets, step.next) if key and moves)
    return {key: table for key, jump in moves if (table := _table(walk, key, jump.m, entered))}
