"""A path through the hardened code, which holds each of its effects against those of a path through the original."""

from __future__ import annotations

from casehard.model.memory import MemoryMap
from casehard.proving.hints import Hints
from casehard.proving.path import Event, Path, Slot, is_below
from casehard.proving.terms import ENTRY_SP, REGISTERS, Term, Value, add, extend, signed, split

_SLACK = 64  # how far below sp a slot with a shadow may lie


def shadowed_slot(slot: Slot, sp: Value, memory: MemoryMap) -> Slot | None:
    """The slot of the function's own frame whose shadow this is."""
    if not memory.shadow:
        return None
    base, offset = slot
    if base is None:
        return (None, offset - memory.shadow_distance) if offset in memory.shadow else None
    in_frame, (sp_base, sp_offset) = signed(offset - memory.shadow_distance), split(sp)
    reach = memory.main_stack.size // 2
    lowest = sp_offset - _SLACK if sp_base is base else -reach
    return (base, in_frame) if lowest <= in_frame < (0 if base is ENTRY_SP else reach) else None


class Follower(Path):
    """A path through the hardened code. Its `leader` is the path through the original that it must match."""

    def __init__(self, hints: Hints, sp: int, pc: int, registers: list[Value], slots: dict[Slot, Value]) -> None:
        placed = {split(add(registers[sp], at[1])) if at[0] is REGISTERS[sp] else at: slots[at] for at in slots}
        super().__init__(hints, sp, pc, registers, placed)
        self.image, self.memory = hints.hardened, hints.manifest.memory
        self.leader: Path = self
        self.cursor = 0  # the leader's next event
        self.doubts: list[tuple[str, Value, Value]] = []  # what must be equal, and is not the same term
        self.fault: str | None = None  # the first effect that has no counterpart
        self.obstacle: str | None = None  # why it could not be followed
        self.spills: list[Slot] = []
        self.lifted: Term | None = None  # what stands for mstatus while the confinement is lifted
        self.is_case = False  # whether `known` holds the index of a switch

    def behind(self, leader: Path, is_case: bool) -> Follower:
        """A fork of this path that follows `leader`, and takes the outcomes of its tests as given."""
        fork = self.fork()
        fork.leader, fork.known, fork.forks, fork.is_case = leader, dict(leader.known), [], is_case
        return fork

    def spoil(self, *registers: int) -> None:
        """Gives these registers values that equal nothing on the other side."""
        for register in registers:
            self.set(register, self.junk(register))

    def set(self, register: int, value: Value) -> None:
        self.registers[register] = value
        if register == self.sp:  # an exception may overwrite what lies below
            for slot in self.spills:
                if is_below(slot, 1, value):
                    self.slots[slot] = self.slots[slot][0], self.junk(slot)

    def _next_event(self, kind: str, operands: tuple[Value, ...]) -> int:
        """The position of the leader's next event, past those that may be left out and are not this one."""
        events, position = self.leader.events, self.cursor
        while position < len(events) and events[position].is_optional and events[position][:2] != (kind, operands):
            position += 1
        return position

    def _expected(self, kind: str, *operands: Value) -> Event | None:
        position = self._next_event(kind, operands)
        found = self.leader.events[position : position + 1]
        return found[0] if found and found[0][:2] == (kind, operands) else None

    def emit(self, event: Event) -> Value:
        """Matches an event with the leader's next.

        Returns the leader's result, so that both sides go on with one term.
        """
        position = self._next_event(event.kind, event.operands)
        expected = self.leader.events[position] if position < len(self.leader.events) else None
        if expected is None or expected.kind != event.kind:
            instead = f"a {expected.kind}" if expected else "none"
            self.fault = self.fault or f"it makes a {event.kind} at {self.pc:#010x} where the original makes {instead}"
            return self.junk("result")
        self.cursor = position + 1
        is_access = event.kind.startswith(("load", "store"))
        for number, (old, new) in enumerate(zip(expected.operands, event.operands, strict=True)):
            if old != new:
                part = ("address", "value")[number] if is_access else "operand"
                self.doubts.append((f"the {part} of the {event.kind} at {self.pc:#010x}", old, new))
        return expected.result

    def finish(self) -> None:
        """Notes a fault if the leader had more events, or mstatus was not put back."""
        missing = next((event for event in self.leader.events[self.cursor :] if not event.is_optional), None)
        if missing:
            self.fault = self.fault or f"it leaves out a {missing.kind}"
        if self.lifted:
            self.fault = self.fault or "it does not put mstatus back"

    def _shadow_slot(self, address: Value) -> Slot | None:
        slot = (None, address) if isinstance(address, int) else self.stack_slot(address)
        return slot if slot and shadowed_slot(slot, self.registers[self.sp], self.memory) else None

    def _is_record(self, address: Value) -> bool:
        """Whether an address lies in the records.

        The protections keep their own state there, such as how deep a task's stack has been.
        """
        return isinstance(address, int) and self.memory.records is not None and address in self.memory.records

    def load(self, address: Value, size: int, is_literal: bool = False) -> Value:
        if slot := self._shadow_slot(address):
            width, value = self.slots.get(slot, (0, 0))
            return value if width == size else self.junk("shadow")
        if self._is_record(address):
            return self.junk("record")
        if self.is_case and isinstance(entry := self.resolve(address), int) and self.image.read(entry, size):
            expected = self._expected(f"load of {size}", address)
            if expected is None or expected.is_optional:
                return self.literal(entry, size)
        return super().load(address, size, is_literal)

    def store(self, address: Value, size: int, value: Value) -> None:
        if slot := self._shadow_slot(address):
            self.remember(slot, size, extend(value, size))
            return
        if self._is_record(address):
            return
        slot = self.stack_slot(address)
        if slot and not self._expected(f"store of {size}", address, extend(value, size)) and self._is_free(slot, size):
            self.remember(slot, size, extend(value, size))
            self.spills.append(slot)
            return
        self.spills = [other for other in self.spills if other != slot]
        super().store(address, size, value)

    def _is_free(self, slot: Slot, size: int) -> bool:
        """Whether a slot lies below the original's sp at some time between the last event and the next."""
        earlier = [sp for events, sp in self.leader.sps if events < self.cursor][-1:]
        now = [sp for events, sp in self.leader.sps if events == self.cursor]
        return any(is_below(slot, size, sp) for sp in earlier + now)

    def is_private(self, slot: Slot) -> bool:
        is_shadow = shadowed_slot(slot, 0, self.memory) is not None
        return is_shadow or slot in self.spills or super().is_private(slot)
