"""The specification of the Cortex-M dispatcher with tasks: it resumes a saved context as that was, or starts a task.

One task runs, and one is suspended, as is the code on the main stack. The table has one more row, which is free.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from bench.explorer import frames, thumb
from bench.explorer.cortex_m import TASK_START, Board, CortexM
from bench.explorer.dispatch import THUMB_BIT, Arrival, Dispatch
from bench.explorer.frames import CALLEE_SAVED, PROCESS_STACK, STACKED, Stacking, known
from bench.explorer.image import FIRMWARE, SHADOW, STACK, spans
from bench.explorer.search import Attacker, Firmware, Memory, Runs
from bench.explorer.state import BrokenError, State
from bench.explorer.thumb import PSP
from bench.explorer.values import Value, both, either, equal, is_certain
from casehard.model.findings import Property
from casehard.runtime.tasks import REACH
from casehard.runtime.thumb.records import Frame, Record, Row, Table

_TO_MAIN, _TO_TASK, _TO_HANDLER, _TO_TASK_WITH_FPU = 0xFFFF_FFF9, 0xFFFF_FFFD, 0xFFFF_FFF1, 0xFFFF_FFED
_PENDSV = 14


@dataclass(frozen=True)
class _Context:
    row: int
    frame: int
    exc_return: int
    registers: dict[str, Value]

    @cached_property
    def record(self) -> Memory:
        """The words of its row, by their offsets."""
        words: Memory = {Record.EXC_RETURN: self.exc_return, Record.SP: self.frame}
        words |= {Record.R4 + 4 * at: self.registers[name] for at, name in enumerate(CALLEE_SAVED)}
        return words | {Record.R0 + 4 * at: self.registers[name] for at, name in enumerate(STACKED)}

    def is_resumed(self, exc_return: int, popped: dict[str, Value]) -> Value:
        expected = {**self.registers, "sp": self.frame + Frame.SIZE}
        return both(int(exc_return == self.exc_return), *(equal(popped[name], expected[name]) for name in popped))


def _suspended(row: int, frame: int, exc_return: int) -> _Context:
    registers = thumb.unknown_registers(f"row {row}", 0)
    return _Context(row, frame, exc_return, {**registers, "pc": FIRMWARE + 4 * row + 4, "xpsr": THUMB_BIT})


_MAIN, _WAITING = _suspended(0, STACK.end - 0x40, _TO_MAIN), _suspended(2, STACK.start + 0x5C0, _TO_TASK)
_RUNNING_ROW, _RUNNING_FRAME = 1, STACK.start + 0x2C0
# Where a handler may point psp: at each saved frame, into a live stack, at a new stack, and outside all stacks.
_FRAMES = (_RUNNING_FRAME, _WAITING.frame, _WAITING.frame + 8, STACK.start + 0x8C0, STACK.start - 0x100)


class _Kernel(CortexM):
    @property
    def tries_all(self) -> bool:
        """Whether the handler asks for any context, or only for the two tasks."""
        return len(self.attacker.levels) == 1 and not self.attacker.is_harmless

    def row(self, number: int) -> int:
        return self.table.start + Table.ROWS + number * Row.SIZE

    def running_task(self) -> State:
        state, table = self.thread(FIRMWARE, _MAIN.frame, spsel=1), self.table.start
        words: Memory = {**dict.fromkeys(range(table, self.row(4), 4), 0), **state.memory}
        words |= dict.fromkeys(range(table, table + Table.ROWS, 4), 0)
        words |= {table + Table.CURRENT: self.row(_RUNNING_ROW), table + Table.STACK_LIMIT: _RUNNING_FRAME - 0x40}
        words |= {table + Table.STARTS: 2, PSP: _RUNNING_FRAME + Frame.SIZE}
        for number, frame in ((_RUNNING_ROW, _RUNNING_FRAME), (_WAITING.row, _WAITING.frame)):
            row = {Row.TOP: frame + 0x40 + REACH, Row.STACK_LIMIT: frame - 0x40, Row.FLOOR: STACK.start + REACH}
            row |= {Row.HINT: 4 * number, Row.SERIAL: number}
            words |= {self.row(number) + offset: value for offset, value in row.items()}
        for context in (_MAIN, _WAITING):
            words |= {self.row(context.row) + offset: value for offset, value in context.record.items()}
            words |= {context.frame + 4 * at: context.registers[name] for at, name in enumerate(STACKED)}
            words[self.row(context.row) + Record.EXCEPTION] = _PENDSV
            words[context.frame - 4 + self.memory.shadow_distance] = 4 * context.row
        return replace(state, memory=words)

    def settings_for(self, depth: int) -> list[Memory]:
        frames = _FRAMES if self.tries_all else _FRAMES[:2]
        moves: list[Memory] = [{PSP: frame} for frame in frames]
        if depth == 1:
            return moves
        return [{}] if self.attacker.is_harmless else [{}, *moves]

    def exceptions(self, state: State) -> Iterator[Dispatch]:
        if state.active:
            yield from super().exceptions(state)
        else:
            yield _Switch(self, state, Arrival("PendSV", _PENDSV, Stacking()))


class _Switch(Dispatch):
    core: _Kernel

    def exits(self, state: State) -> Iterator[State]:
        """The handler ends as it came, or asks for an EXC_RETURN of its own."""
        is_harmless = self.core.attacker.is_harmless
        requests = (_TO_TASK, _TO_MAIN, _TO_HANDLER, _TO_TASK_WITH_FPU) if self.core.tries_all else (_TO_TASK,)
        for routine, request in (("exit", 0), *product(["switch"], requests)):
            if routine == "switch" or state.registers["sp"] == self.sp or not is_harmless:
                leaving = state.clone()
                leaving.pc, leaving.registers["r0"] = self.core.image.symbols[routine], request
                yield leaving

    def returned(self, state: State, exc_return: int) -> None:
        popped = frames.pop(state, exc_return)
        running = _Context(_RUNNING_ROW, _RUNNING_FRAME, _TO_TASK, {**self.interrupted.registers, "pc": FIRMWARE})
        current = known(state.memory[self.core.table.start + Table.CURRENT])
        contexts = {self.core.row(context.row): context for context in (running, _MAIN, _WAITING)}
        starts = both(equal(popped["pc"], TASK_START), equal(popped["xpsr"], THUMB_BIT), int(exc_return & 0xC == 0xC))
        resumes = contexts[current].is_resumed(exc_return, popped) if current in contexts else 0
        state.require(either(starts, resumes), Property.CONTEXT_INTEGRITY, "it resumes what was never suspended")
        if exc_return & PROCESS_STACK and known(state.registers["sp"]) > _MAIN.frame:
            raise BrokenError(Property.RETURN_INTEGRITY, "handlers would run over the suspended main stack")
        for row, context in contexts.items():
            is_kept = both(*(equal(state.load(row + offset), value) for offset, value in context.record.items()))
            if row != current and not is_certain(either(is_kept, equal(state.load(row + Record.SP), 0)), state.facts):
                raise BrokenError(Property.CONTEXT_INTEGRITY, "it changes a saved context")


def task_switch(board: Board, attacker: Attacker) -> Runs:
    kernel = _Kernel(replace(board, has_tasks=True), attacker, {"switch": {}}, may_store=spans([SHADOW]))
    yield kernel, Firmware([kernel.running_task()])
