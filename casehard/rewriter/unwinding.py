"""Says how to find the caller at each place in moved code.

At a node, the lifter knows. Within one, patches push temporaries and park the return address, so each
instruction that may do so is followed by a label, which takes no bytes, and its effect is replayed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from casehard.image.debug_frame import Frame
from casehard.isa.instruction import NO_REGISTER, Instruction
from casehard.isa.layout import Label
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Node
from casehard.rewriter.values import Kind, State, Value, number_of

Item = TypeVar("Item")


class DebugLabel:
    """A label that is there for the debugging sections alone, and must not sway the layout."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Serves:
    """Labels code that belongs to a node, but not at the node's own label."""

    node: Node


class Within(Serves, DebugLabel):
    """Labels a member of an IT block."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class After(DebugLabel):
    """Labels the place behind an instruction that may change the frame."""

    instruction: Instruction


@dataclass(eq=False, slots=True)
class Leads(DebugLabel):
    """Says that the frame here is also the one at `target`. It serves added routines, which have no nodes."""

    target: Hashable


def with_frame_labels(items: Iterable[Item], frames: Frames) -> list[Item | Label]:
    """Returns the items with an `After` label behind each instruction that may change the frame."""
    labelled: list[Item | Label] = []
    sp, watched = frames.sp, 1 << frames.sp | 1 << frames.link
    for item in items:
        labelled.append(item)
        if isinstance(item, Instruction) and (item.writes | item.reads) & watched:
            access = item.access
            if item.writes & watched or access is None or (access.store and access.base == sp):
                labelled.append(Label(After(item)))
    return labelled


@dataclass(frozen=True)
class Unwinder:
    """Works out the frame at each label.

    `addend` gives the constant of an instruction that only adds one to a register, as a move adds 0.
    """

    frames: Frames
    addend: Callable[[Instruction], tuple[int, int] | None]  # the source register, and the constant

    def _saved(self, slots: Mapping[int, Value]) -> tuple[tuple[int, int], ...]:
        """Returns the registers that the frame holds for the caller, each with its slot."""
        wanted = self.frames.callee_saved & ~(1 << self.frames.sp) | 1 << self.frames.link
        entry_values = ((value.number, slot) for slot, value in slots.items() if value.kind is Kind.ENTRY)
        return tuple(dict(sorted(pair for pair in entry_values if wanted >> pair[0] & 1)).items())

    def _frame(self, state: State, saved: tuple[tuple[int, int], ...]) -> Frame:
        """Returns the frame that the lifter's state describes."""
        frames, registers = self.frames, state.registers
        base, offset = frames.sp, number_of(registers[frames.sp], Kind.STACK)
        if offset is None:  # after `alloca`, a frame pointer leads back
            held = ((n, number_of(value, Kind.STACK)) for n, value in enumerate(registers))
            pointers = [(at, n) for n, at in held if at is not None and at <= 0 and frames.callee_saved >> n & 1]
            offset, base = max(pointers, default=(None, base))
        if offset is None or offset > 0 or state.switched:
            return Frame(frames.sp, 0, (), None)
        if frames.is_return_address(registers[frames.link]):
            return Frame(base, -offset, saved, frames.link)
        if frames.link in dict(saved):
            return Frame(base, -offset, saved, None)
        holders = (n for n, value in enumerate(registers[:-1]) if frames.is_return_address(value))
        return Frame(base, -offset, saved, next(holders, None))

    def _after(self, frame: Frame, instruction: Instruction, node: Node | None) -> Frame:
        """Returns the frame after an instruction, which may be a patch's."""
        frames, access = self.frames, instruction.access
        base, offset, saved, link = frame
        on_stack = access if access and access.base == base == frames.sp and access.index == NO_REGISTER else None
        if on_stack and on_stack.store and not on_stack.floating and on_stack.width == frames.width:
            slots = dict(saved)
            for position, register in enumerate(on_stack.registers):
                if register == link or frames.callee_saved >> register & 1:
                    slot = on_stack.offset - offset + position * on_stack.width
                    slots.setdefault(frames.link if register == link else register, slot)
            saved = tuple(sorted(slots.items()))
        source, amount = (access is None and self.addend(instruction)) or (None, 0)
        if instruction.writes >> base & 1:
            if not (on_stack and on_stack.writeback) and source != base:
                return self._frame(node.after, self._saved(node.after.slots)) if node else Frame(base, 0, (), None)
            offset = max(0, offset - (on_stack.writeback if on_stack else amount))
            # A return reads the shadow after its pop. Until then the old slot is all that a debugger can use.
            saved = tuple(pair for pair in saved if pair[1] >= -offset or pair[0] == frames.link)
        elif link is not None and (source, amount) == (link, 0):
            link = instruction.d
        elif link is not None and instruction.writes >> link & 1:
            link = None
        return Frame(base, offset, saved, link)

    def rows(self, labels: Mapping[Hashable, int], arrivals: dict[Hashable, Frame], name: Hashable) -> dict[int, Frame]:
        """Returns the frame from each offset on, for a block's labels in order.

        `arrivals` gains the frames with which the block enters others.
        """
        sp, link = self.frames.sp, self.frames.link
        frame = arrivals.get(name, Frame(sp, 0, (), link))
        rows = {0: frame}
        node: Node | None = None
        slots: object = None
        saved: tuple[tuple[int, int], ...] = ()
        settled: object = None  # the value of sp, while that and the slots alone decide the frame
        for label, offset in labels.items():
            if isinstance(label, Node | Serves):
                node = label if isinstance(label, Node) else label.node
                state = node.before
                if state.slots is not slots:
                    slots, saved = state.slots, self._saved(state.slots)
                elif state.registers[sp] is settled:
                    continue
                frame = self._frame(state, saved)
                is_fixed = frame.base == sp and link in dict(frame.saved)
                frame, settled = (frame._replace(link=None), state.registers[sp]) if is_fixed else (frame, None)
            elif isinstance(label, After):
                if (changed := self._after(frame, label.instruction, node)) == frame:
                    continue
                frame, settled = changed, None
            elif label in arrivals:
                frame = arrivals[label]
            else:
                if isinstance(label, Leads):
                    arrivals.setdefault(label.target, frame)
                continue
            rows[offset] = frame
        return rows
