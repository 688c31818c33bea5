"""Finds firmware that reads its own code, to move it or to checksum it.

This follows the bytes and not the lifted functions, since code that moves itself seldom lifts.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.arithmetic import moved_register
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.registers import ARGUMENTS, CALLEE_SAVED, ZERO
from casehard.rewriter.riscv.pointers import upper_halves

_MOST_STEPS, _LONGEST_LOOP = 400, 200  # instructions, from each place that forms the address
_FIRST_WORDS = range(-8, 16)  # where the first round of a loop reads, from the start

# The constant part of what a register, or the word at a register and an offset, holds.
_Held = dict[int | tuple[int, int], int]
Decoder = Callable[[int], Instruction | None]


def _followers(address: int, instruction: Instruction) -> list[int]:
    """Returns the addresses that may run next, within the function."""
    following = [] if instruction.flow in (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.TRAP) else [address + instruction.size]
    jumps = instruction.flow in (Flow.JUMP, Flow.BRANCH)
    return [*following, address + (instruction.imm or 0)] if jumps else following


def _repeats(decode_at: Decoder, load: int) -> bool:
    """Returns whether the load lies in a short loop."""
    seen, pending = {load}, deque([load])
    while pending and len(seen) < _LONGEST_LOOP:
        instruction = decode_at(address := pending.popleft())
        followers = _followers(address, instruction) if instruction else []
        if load in followers:
            return True
        pending.extend(follower for follower in followers if follower not in seen)
        seen.update(followers)
    return False


def _result(image: Image, width: int, instruction: Instruction, held: _Held) -> int | None:
    if access := instruction.access:
        if access.size != width or access.floating or access.store:
            return None
        if access.base in held:  # position-independent code fetches its addresses from a table
            return image.number(image.initial_address(held[access.base] + access.offset), width)
        return held.get((access.base, access.offset))
    if (source := moved_register(instruction)) is not None:
        return held.get(source)
    if instruction.name == "addi" and instruction.n in held:
        return held[instruction.n] + (instruction.imm or 0)
    if instruction.name in ("add", "sh1add", "sh2add", "sh3add"):
        return held.get(instruction.m, held.get(instruction.n) if instruction.name == "add" else None)
    return None


def _after(image: Image, width: int, instruction: Instruction, held: _Held, start: int) -> _Held:
    kept = {place: value for place, value in held.items() if not _is_written(place, instruction.writes)}
    access = instruction.access
    if access and access.store:
        kept.pop((access.base, access.offset), None)
        if access.size == width and not access.floating and access.registers[0] in held:
            kept[access.base, access.offset] = held[access.registers[0]]  # unoptimised code keeps it in the frame
    elif instruction.writes and instruction.d != ZERO:
        value = _result(image, width, instruction, held)
        kept |= {instruction.d: value} if value is not None and value - start in _FIRST_WORDS else {}
    return kept


def _is_written(place: int | tuple[int, int], registers: int) -> bool:
    return bool(registers >> (place if isinstance(place, int) else place[0]) & 1)


def _walking_load(image: Image, width: int, decode_at: Decoder, site: int, first: _Held, start: int) -> int | None:
    """Returns the load in a loop that the value formed before `site` reaches as `start`, here or in a callee."""
    seen, pending = set[int](), deque([(site, first)])
    while pending and len(seen) < _MOST_STEPS:
        address, held = pending.popleft()
        if not held or address in seen or (instruction := decode_at(address)) is None:
            continue
        seen.add(address)
        access = instruction.access
        reads_start = access and not access.store and access.base in held
        reads_start = access and reads_start and held[access.base] + access.offset - start in _FIRST_WORDS
        if reads_start and _repeats(decode_at, address):
            return address
        held = _after(image, width, instruction, held, start)
        if instruction.flow is Flow.CALL:
            passed: _Held = {at: value for at, value in held.items() if isinstance(at, int) and ARGUMENTS >> at & 1}
            pending.append((address + (instruction.imm or 0), passed))
        if instruction.flow in (Flow.CALL, Flow.INDIRECT_CALL):
            held = {at: value for at, value in held.items() if isinstance(at, tuple) or CALLEE_SAVED >> at & 1}
        pending.extend((follower, held) for follower in _followers(address, instruction))
    return None


def reads_of_own_code(image: Image, core: Core, decode_at: Decoder) -> Iterator[int]:
    """Yields the places that form the address of the first instruction, for a loop to load from.

    An image at address 0 has none, as any null pointer would count.
    """
    start = next((span.start for span in image.executable if image.entry in span), 0)
    width = core.xlen // 8
    holders = [at for at in image.occurrences(start.to_bytes(width, "little")) if at % width == 0] if start else []
    holders += [
        at - part.load_address + part.run_address for part in image.segments for at in holders if at in part.loaded
    ]
    pages = {at + side >> 12 for at in (start, *holders) for side in (-2048, 2047)} if start else set()
    for address, register, high in upper_halves(image, core):
        is_near = high >> 12 in pages or high + 4095 >> 12 in pages
        if is_near and _walking_load(image, width, decode_at, address + 4, {register: high}, start) is not None:
            yield address
