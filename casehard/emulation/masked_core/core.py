"""The machine as its user sees it: load an image, run it for a number of steps, and learn how it ended."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from casehard.emulation.masked_core.board import Board
from casehard.emulation.masked_core.engine import Engine
from casehard.emulation.masked_core.events import Cause, StalledError, TrapError, ViolationError
from casehard.emulation.masked_core.fetch import REGISTERS, Fetcher
from casehard.emulation.masked_core.interpreter import Interpreter
from casehard.emulation.masked_core.memory import Contents, Memory, in_ram
from casehard.emulation.masked_core.privileged import TIMER, Privileged
from casehard.emulation.masked_core.sealed_memory import SealedMemory
from casehard.emulation.masked_core.semihosting import Semihosting
from casehard.emulation.masked_core.state import WORD, State, TakenTrap
from casehard.image.image import Image
from casehard.model.errors import InputError

if TYPE_CHECKING:
    from casehard.sealing.blocks import Sealer


@dataclass(frozen=True)
class Outcome:
    ending: str  # "exit", "violation", "limit" or "trap"
    status: int | None  # the firmware's, for "exit"
    instructions: int  # retired since reset; one that traps does not retire
    address: int
    reason: str
    stalled: bool = False  # a "limit" that no more steps would get past


@dataclass(frozen=True, repr=False)
class Snapshot:
    """A machine's whole state, to which only the machine that made it can be restored."""

    state: State
    registers: bytes
    contents: Contents
    halted: Outcome | None


class Machine:
    """An RV32 core with its memory and devices.

    With no `reset_mask` the core is a plain RV32IMAC. With one it is `ecr.CORE`, and unmasks each fetch.
    """

    def __init__(
        self,
        image: Image,
        *,
        reset_mask: int | None = None,
        sealer: Sealer | None = None,
        argument: str = "",
        console: Callable[[bytes], object],
        stdin: Callable[[int], bytes] | None = None,
    ) -> None:
        if image.arch not in (None, "rv32"):
            raise InputError(f"{image.name} is for {image.arch}, but the model runs only rv32")
        self._masked = reset_mask is not None
        self._state = state = State(image.entry, reset_mask or 0)
        self._memory = memory = Memory() if sealer is None else SealedMemory(sealer)
        memory.load(image)
        running = (segment.running for segment in image.segments)
        memory.image_end = max([memory.image_end, *(span.end for span in running if in_ram(span.start, span.size))])
        fetcher = Fetcher(memory, self._masked)
        self._engine = Engine(state, memory, fetcher)
        self._registers = self._engine.shared[:REGISTERS]
        self._privileged = Privileged(state, self._registers, self._masked)
        board, semihosting = Board(state, memory, console), Semihosting(state, memory, argument, console, stdin)
        self._interpreter = Interpreter(state, self._registers, fetcher, board, self._privileged, semihosting)
        self._halted: Outcome | None = None

    @property
    def pc(self) -> int:
        """The address of the next instruction. Setting it keeps the mask, as a glitch or a wrong jump would."""
        return self._state.pc

    @pc.setter
    def pc(self, address: int) -> None:
        self._state.pc, self._state.last_trap = address & WORD, None

    @property
    def mask(self) -> int:
        """The mask of the next instruction. It is always 0 on the plain core."""
        return self._state.mask

    @mask.setter
    def mask(self, mask: int) -> None:
        self._state.mask = mask & WORD if self._masked else 0

    @property
    def registers(self) -> tuple[int, ...]:
        """x0 to x31, and then the sixteen mask registers."""
        return tuple(self._registers)

    def read_cell(self, address: int) -> bytes:
        return self._sealed_memory().read_cell(address)

    def write_cell(self, address: int, cell: bytes) -> None:
        self._sealed_memory().write_cell(address, cell)

    def snapshot(self) -> Snapshot:
        state = State(0, 0)
        state.become(self._state)
        return Snapshot(state, self._registers.tobytes(), self._memory.save(), self._halted)

    def restore(self, snapshot: Snapshot) -> None:
        self._state.become(snapshot.state)
        self._registers.cast("B")[:] = snapshot.registers
        self._memory.restore(snapshot.contents)
        self._halted = snapshot.halted

    def run(self, steps: int, *, stop_at_trap: bool = False) -> Outcome:
        """Retires at most `steps` more instructions. After "exit" or "violation", only `restore` revives the core.

        With `stop_at_trap`, it also stops on entering the handler of an exception, though not of an interrupt.
        """
        state, end = self._state, self._state.retired + steps
        while self._halted is None:
            if state.exit_status is not None:
                reason = f"the firmware exited with status {state.exit_status}"
                self._halted = Outcome("exit", state.exit_status, state.retired, state.pc, reason)
            elif state.retired >= end:
                return Outcome("limit", None, state.retired, state.pc, "the limit on steps was reached")
            else:
                try:
                    self._advance(end - state.retired)
                except TrapError as trap:
                    address = state.pc
                    if self._take(trap) and stop_at_trap:
                        return Outcome("trap", None, state.retired, address, trap.cause.text)
                except ViolationError as violation:
                    self._halt(str(violation))
                except StalledError as stall:
                    return Outcome("limit", None, state.retired, state.pc, str(stall), stalled=True)
        return self._halted

    def _advance(self, steps: int) -> None:
        interrupt, distance = self._privileged.next_interrupt()
        if not distance:
            self._enter_trap(interrupt, 0, "timer interrupt" if interrupt == TIMER else "software interrupt", True)
        elif self._engine.run(min(steps, distance)):
            self._interpreter.step()

    def _take(self, trap: TrapError) -> bool:
        """Enters a trap's handler, and returns True.

        It halts instead where the core would go from trap to trap for ever.
        """
        first = self._trap_being_entered()
        if first and trap.cause == Cause.FETCH_ACCESS_FAULT:
            self._halt("nothing can be fetched")
        elif first and not first.is_interrupt:
            self._halt(trap.cause.text)
        else:
            self._enter_trap(trap.cause, trap.value, trap.cause.text, False)
        return self._halted is None

    def _enter_trap(self, cause: int, value: int, text: str, is_interrupt: bool) -> None:
        self._state.last_trap = TakenTrap(text, self._state.pc, self._state.retired, is_interrupt)
        self._privileged.enter_trap(cause, value, is_interrupt)

    def _trap_being_entered(self) -> TakenTrap | None:
        """The last trap, if no instruction of its handler has retired yet."""
        trap = self._state.last_trap
        return trap if trap and trap.retired == self._state.retired else None

    def _halt(self, reason: str) -> None:
        address = self._state.pc
        if first := self._trap_being_entered():
            address, reason = first.address, f"{first.text}, and at the trap vector {address:#010x}: {reason}"
        self._halted = Outcome("violation", None, self._state.retired, address, reason)

    def _sealed_memory(self) -> SealedMemory:
        if not isinstance(self._memory, SealedMemory):
            raise InputError("only the memory of a sealed image has cells")
        return self._memory
