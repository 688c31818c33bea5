"""Recognises a jump through a table by what the instructions before it compute, and reads the table."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.arithmetic import moved_register, signed
from casehard.isa.riscv.registers import TEMPORARIES
from casehard.rewriter.lifting.walk import MOST_CASES, Key, Step
from casehard.rewriter.values import Kind, State, number_of

Path = Sequence[tuple[int, Instruction, State]]  # what leads to the jump, in order, each with the state before it


class _Index(NamedTuple):
    """Some number, shifted left. Extending it by sign or by zeros changes nothing that matters here."""

    identity: object
    shift: int = 0


@dataclass(frozen=True)
class Lookup:
    """How far a register has come from an index to a target."""

    table: int
    index: _Index
    summed_at: int  # the instruction that adds the index to the table's address
    offset_register: int  # its operand that holds the index
    offset_shift: int  # by which that operand is already scaled
    width: int = 0  # of an entry, once it is loaded
    origin: int = 0  # added to the entry
    bound: int | None = None


@dataclass
class _Trace:
    """Runs the path to a jump on symbols, to see whether it looks an index up in a table."""

    values: dict[int, _Index | Lookup] = field(default_factory=dict)
    loaded: dict[tuple[object, int], _Index | Lookup] = field(default_factory=dict)
    bounds: dict[object, int] = field(default_factory=dict)

    def of(self, register: int) -> _Index | Lookup:
        return self.values.setdefault(register, _Index(object()))

    def _index(self, register: int) -> _Index:
        """Returns the register's value as an index. What one table gave may index another."""
        value = self.of(register)
        return value if isinstance(value, _Index) else _Index(value)

    def _sum(self, address: int, instruction: Instruction, state: State) -> Lookup | None:
        scale = int(instruction.name[2]) if instruction.name.startswith("sh") else 0
        n, m = instruction.n, instruction.m
        for base, other in [(m, n)] if scale else [(m, n), (n, m)]:
            constant, value = state.constant(base), self.of(other)
            if constant is not None and isinstance(value, Lookup) and value.width and not scale:
                return replace(value, origin=value.origin + constant)
            index = self._index(other)
            if constant is not None and index.shift + scale in (2, 3):
                return Lookup(constant, _Index(index.identity, index.shift + scale), address, other, index.shift)
        return None

    def _load(self, instruction: Instruction, size: int, state: State) -> _Index | Lookup:
        base, offset = self.of(instruction.n), instruction.imm or 0
        if isinstance(base, Lookup) and not base.width and size == 1 << base.index.shift:
            return replace(base, table=base.table + offset, width=size)
        near = number_of(state.registers[instruction.n], Kind.NEAR)
        if near is not None and size >= 4:  # the entry's address was worked out before a loop
            return Lookup(near + offset, _Index(object()), 0, 0, 0, size)
        return self.loaded.setdefault((base, offset), _Index(object()))  # unoptimised code loads the index twice

    def _result(self, address: int, instruction: Instruction, state: State) -> _Index | Lookup | None:
        name, amount = instruction.name, instruction.imm or 0
        if (source := moved_register(instruction)) is not None:
            return self.of(source)
        if (name, amount) == ("addiw", 0) or (name, instruction.m) == ("add.uw", 0):
            return self.of(instruction.n)
        if instruction.access:
            return self._load(instruction, instruction.access.size, state)
        if name in ("slli", "slli.uw", "slliw", "srli", "srai"):
            value = self._index(instruction.n)
            shift = value.shift + (amount if name.startswith("sll") else -amount)
            return _Index(value.identity, shift) if shift >= 0 else None
        return self._sum(address, instruction, state) if name == "add" or name[:6] in ("sh2add", "sh3add") else None

    def _compare(self, instruction: Instruction, state: State, taken: bool) -> None:
        first, second = (state.constant(number) for number in (instruction.n, instruction.m))
        is_below = taken == (instruction.name == "bltu")
        limit, value = (second, self._index(instruction.n)) if is_below else (first, self._index(instruction.m))
        if limit is not None and not value.shift:
            self.bounds[value.identity] = limit if is_below else limit + 1

    def run(self, address: int, instruction: Instruction, state: State, follower: int) -> None:
        access = instruction.access
        if instruction.name in ("bltu", "bgeu"):
            self._compare(instruction, state, taken=follower != address + instruction.size)
        elif instruction.flow in (Flow.CALL, Flow.INDIRECT_CALL, Flow.SYSTEM_CALL):
            self.values, self.loaded = {}, {}
        elif access and access.store and not access.floating and not instruction.writes:
            self.loaded[self.of(access.base), access.offset] = self.of(access.registers[0])
        elif instruction.writes:
            self.values[instruction.d] = self._result(address, instruction, state) or _Index(object())


def find_lookup(path: Path, site: int, register: int) -> Lookup | None:
    """Returns the table lookup from which the register gets its value at `site`, if there is one."""
    trace = _Trace()
    for (address, instruction, state), follower in zip(path, [*(step[0] for step in path[1:]), site], strict=False):
        trace.run(address, instruction, state, follower)
    found = trace.of(register)
    if not isinstance(found, Lookup) or not found.width:
        return None
    bound = trace.bounds.get(found.index.identity)
    return replace(found, bound=bound if bound and bound <= MOST_CASES else None)


def read_targets(
    image: Image, lookup: Lookup, boundaries: Sequence[int], is_label: Callable[[int], bool]
) -> tuple[list[int], bool]:
    """Returns the targets, and whether they are known to be all. `boundaries` are where objects start.

    One path may have a tighter bound than another, so a table that plainly runs on to the next object does.
    """
    position = bisect_right(boundaries, lookup.table)
    room = (boundaries[position] - lookup.table) // lookup.width if position < len(boundaries) else MOST_CASES
    targets: list[int] = []
    while len(targets) < min(MOST_CASES, max(room, lookup.bound or 0)):
        entry = image.number(lookup.table + lookup.width * len(targets), lookup.width)
        target = lookup.origin + signed(entry or 0, 8 * lookup.width) & 0xFFFF_FFFE
        if entry is None or (len(targets) >= (lookup.bound or 0) and not is_label(target)):
            break
        targets.append(target)
    if len(targets) < room and lookup.bound:
        return targets[: lookup.bound], True
    # The next object's address may not be known, but no table of functions holds what points nowhere.
    after = image.number(lookup.table + lookup.width * len(targets), lookup.width)
    is_followed_by_data = len(targets) > 1 and bool(after) and not image.read((after or 0) & 0xFFFF_FFFE, 2)
    return targets, len(targets) >= room or is_followed_by_data


def reads_temporaries(steps: Mapping[Key, Step], cases: Sequence[Key]) -> bool:
    """Returns whether a case uses what was left in a temporary before the jump, as no function can."""
    pending, seen = [(case, TEMPORARIES) for case in cases], dict[Key, int]()
    while pending:
        key, unwritten = pending.pop()
        if not (unwritten := unwritten & ~seen.get(key, 0)) or (found := steps[key].instruction) is None:
            continue
        seen[key] = seen.get(key, 0) | unwritten
        if found.flow is not Flow.SYSTEM_CALL and found.reads & unwritten:
            return True
        successors = filter(None, (*steps[key].targets, steps[key].next))
        pending += ((successor, unwritten & ~found.writes) for successor in successors)
    return False
