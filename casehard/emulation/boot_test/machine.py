"""A core on a board, whatever its instruction set: runs instructions, and records the events.

Hardening changes how many instructions run, so no interrupt may come by their count. One comes only at a point that
both images reach in the same state: behind a read of a device, in sleep, in a loop that changes nothing, or
when a variable reaches a certain count.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import unicorn
from unicorn.unicorn_py3.unicorn import UcError

from casehard.emulation.boot_test import semihosting
from casehard.emulation.boot_test.board import Board
from casehard.emulation.boot_test.cpu import Cpu
from casehard.emulation.boot_test.devices import Devices
from casehard.emulation.boot_test.trace import Ending, Event, Kind, Outcome, Trace
from casehard.image.image import Image
from casehard.isa.instruction import Instruction
from casehard.model.ranges import Range

# Effort is counted in rough microseconds. It bounds a run's time, and unlike a clock gives the same result each time.
_INSTRUCTION, _STOP, _EVENT, _REGISTERS, EXCEPTION_EFFORT = 0.02, 6, 8, 30, 60
_READS_PER_INTERRUPT = (97, 23, 7)  # by seed
_MOST_HOOKS = 64  # each slows every instruction down
_NULL_PAGE = 256
_NO_END = 0xFFFF_FFFE


class Machine(ABC):
    """What the boot test needs of a core. A subclass models the exceptions of one architecture."""

    pc_register: int
    sp_register: int
    link_register: int
    argument_registers: tuple[int, int]
    code_bit: int  # in a pointer to a function
    sleep_instructions: tuple[bytes, ...]
    numbered_registers: Sequence[int]  # by the number that instructions use
    other_registers: Sequence[int]  # flags and floating point

    def __init__(self, cpu: Cpu, board: Board, image: Image, seed: int) -> None:
        self.cpu, self.board, self.image, self.seed = cpu, board, image, seed
        self.trace, self.has_ended = Trace(), False
        self.withheld: frozenset[int] = frozenset()  # interrupts that never come
        self.on_event: Callable[[Event], None] = lambda event: None
        self.on_start: Callable[[], None] = lambda: None
        self.on_exception: Callable[[int, int], None] = lambda suspended_at, handler: None
        self.on_resume: Callable[[int], None] = lambda address: None
        self.refused_store: int | None = None  # the last address that the protection unit refused
        self.vector_tables: set[int] = set()
        self.devices, self._host = Devices(seed), semihosting.Host(cpu, board.command_line)
        self._after_stop: list[Callable[[], None]] = []
        self._repeated: tuple[int, int] | None = None  # the address and value of an access that will be made again
        self.reads = self._turn = self._last_sleep = 0
        self._sleep_before: dict[int, int | None] = {}
        self._is_masked_out = self._watches_masks = False
        cpu.load(board, image)
        cpu.map_devices(self._on_read, self._on_write)
        cpu.hook(unicorn.UC_HOOK_MEM_WRITE_PROT, self._on_flash_write)
        cpu.hook(unicorn.UC_HOOK_INTR, lambda _unicorn, number, _data: self.trap(number))
        self._watched_sleeps = {at for code in self.sleep_instructions for at in self.hook_each(code, self._on_sleep)}

    @abstractmethod
    def decode(self, address: int) -> Instruction | None: ...

    @abstractmethod
    def trap(self, number: int) -> None:
        """Handles what Unicorn reports as an interrupt."""

    @abstractmethod
    def invalid_instruction(self) -> None:
        """Handles what Unicorn reports as an invalid instruction, which may be a breakpoint or a hint."""

    @abstractmethod
    def sources(self) -> Sequence[int]:
        """The interrupts that are enabled and could preempt what runs, were they not masked."""

    @abstractmethod
    def is_open_to_interrupts(self) -> bool:
        """Whether nothing is masked, and no handler runs."""

    def running_interrupt(self) -> int | None:
        """The device's interrupt whose handler runs, where the core keeps track of that."""
        return None

    @abstractmethod
    def pend(self, number: int) -> None: ...

    @abstractmethod
    def has_pending(self) -> bool:
        """Whether an interrupt waits for nothing but the masks."""

    @abstractmethod
    def can_take_pending(self) -> bool: ...

    @abstractmethod
    def take_pending(self) -> None: ...

    def after_memory_hook(self) -> None:  # noqa: B027
        """Repairs what a hook on memory does to the core's state, if anything."""

    @property
    def pc(self) -> int:
        return self.cpu.get(self.pc_register)

    def register(self, number: int) -> int:
        return self.cpu.get(self.numbered_registers[number])

    def set_register(self, number: int, value: int) -> None:
        self.cpu.set(self.numbered_registers[number], value)

    def hook_each(self, code: bytes, callback: Callable[..., None]) -> list[int]:
        """Hooks the places where the image holds these bytes, up to a limit. Returns their addresses."""
        found = list(islice((at for at in self.image.occurrences(code) if at % 2 == 0), _MOST_HOOKS))
        for address in found:
            self.cpu.hook(unicorn.UC_HOOK_CODE, callback, Range(address, address + 1))
        return found

    def end(self, outcome: Outcome, text: str, address: int | None = None, violation: str | None = None) -> None:
        if not self.has_ended:
            self.has_ended = True
            self.trace.ending = Ending(outcome, self.pc if address is None else address, text, violation)
        self.cpu.unicorn.emu_stop()

    def record(self, event: Event) -> None:
        if not self.has_ended:
            self.trace.events.append(event)
            self.trace.times.append(self.trace.instructions)
            self.trace.effort += _EVENT
            self.on_event(event)

    def execute(self, count: int) -> bool:
        """Runs up to `count` instructions. Returns False if something stopped it before."""
        trace, self._last_sleep = self.trace, 0
        trace.instructions += count
        trace.effort += _STOP
        self.on_start()
        try:
            self.cpu.unicorn.emu_start(self.pc | self.code_bit, _NO_END, count=count)
        except UcError as error:
            self._after_error(error)
        else:
            if not self._after_stop and not self.has_ended:
                if not self._is_asleep():
                    trace.effort += count * _INSTRUCTION
                    return True
                self.wake(Kind.WAKE_FROM_SLEEP)
        actions, self._after_stop = self._after_stop, []
        for action in actions:
            action()
        return False

    def stop_for(self, action: Callable[[], None]) -> None:
        """Stops the core from inside a hook, and has `execute` do this action next."""
        self._after_stop.append(action)
        self.cpu.unicorn.emu_stop()

    def _after_error(self, error: UcError) -> None:
        if self.has_ended:
            return
        if self.pc not in self.cpu:
            self.jump_outside()
        elif error.errno == unicorn.UC_ERR_INSN_INVALID:
            self.invalid_instruction()
        else:
            self.end(Outcome.CRASHED, "faults")

    def jump_outside(self) -> None:
        """External code is a stub that returns at once. It returns its own address, in case a pointer is wanted."""
        target, link = self.pc, self.cpu.get(self.link_register)
        if link not in self.cpu or not any(target in span for span in self.board.external):
            self.end(Outcome.CRASHED, f"jumps to {target:#010x}, where the image has no code", link & ~1)
            return
        self.record(Event(Kind.OUTSIDE_CALL, target))
        self.cpu.set(self.argument_registers[0], target | self.code_bit if self.seed % 2 else 0)
        self.cpu.set(self.pc_register, link)

    def call_host(self) -> None:
        call, argument = map(self.cpu.get, self.argument_registers)
        self.record(Event(Kind.HOST_CALL, call, self._host.message(call, argument)))
        if call in semihosting.EXITS:
            self.end(Outcome.FINISHED, "exits")
        self.cpu.set(self.argument_registers[0], self._host.answer(call, argument))

    def read_device(self, address: int, size: int) -> int:
        if stub := next((span for span in self.board.external if address in span), None):
            return (stub.start | self.code_bit) & (1 << 8 * size) - 1  # so a ROM's tables lead to its stub
        value = self.devices.read(address, size)
        self.record(Event(Kind.READ, address, value, size))
        self.reads += 1
        is_due = self.reads % _READS_PER_INTERRUPT[self.seed % 3] == 0
        if is_due and self.is_open_to_interrupts() and (sources := self.sources()):
            self.pend(self._next_of(sources))
            self.serve_after_access(address, value)
        return value

    def write_device(self, address: int, size: int, value: int) -> None:
        self.devices.write(address, value)
        self.record(Event(Kind.WRITE, address, value, size))
        if address < _NULL_PAGE:
            self.end(Outcome.CRASHED, "stores through a null pointer")

    def may_store(self, address: int) -> bool:
        """Whether the protection unit allows a store. If not, it also raises the fault."""
        return True

    def _on_read(self, _unicorn: object, offset: int, size: int, base: int) -> int:
        if self._repeated and self._repeated[0] == base + offset:
            value, self._repeated = self._repeated[1], None
            return value
        return self.read_device(base + offset, size)

    def _on_write(self, _unicorn: object, offset: int, size: int, value: int, base: int) -> None:
        if self._repeated and self._repeated[0] == base + offset:
            self._repeated = None
        elif self.may_store(base + offset):
            self.write_device(base + offset, size, value & (1 << 8 * size) - 1)

    def _on_flash_write(self, _unicorn: object, _access: int, address: int, size: int, value: int, _: object) -> bool:
        self._on_write(None, address, size, value, 0)
        self.after_memory_hook()
        return True  # flash keeps its bytes

    def serve_after_access(self, address: int, value: int) -> None:
        """Takes a pending interrupt right behind the current instruction, from inside a hook on a device."""
        instruction = self.pc

        def finish_and_serve() -> None:
            if self.pc == instruction:  # Unicorn has stopped at the access, as it does outside IT blocks
                self._repeated = address, value
                self.execute(1)
                self._repeated = None
            self.serve()

        self.stop_for(finish_and_serve)

    def serve(self) -> None:
        """Takes a pending interrupt now, or else as soon as it is unmasked."""
        if self.has_ended:
            return
        if self.can_take_pending():
            self.take_pending()
        self._is_masked_out = self.has_pending()
        if self._is_masked_out and not self._watches_masks:
            # An instruction that unmasks interrupts ends its block, so it is enough to look at the start of each.
            self._watches_masks = True
            self.cpu.hook(unicorn.UC_HOOK_BLOCK, self._on_block)
            self.cpu.unicorn.ctl_flush_tb()

    def _on_block(self, _unicorn: object, _address: int, _size: int, _data: object) -> None:
        """Takes an interrupt that was waiting, as soon as it is unmasked."""
        self.trace.effort += 3 if self._is_masked_out else 1
        if self._is_masked_out and self.can_take_pending():
            self.stop_for(self.serve)

    def _next_of(self, sources: Sequence[int]) -> int:
        self._turn += 1
        return sources[(self._turn + self.seed) % len(sources)]

    def _on_sleep(self, _unicorn: object, address: int, _size: int, _data: object) -> None:
        self._last_sleep = address

    def _is_asleep(self) -> bool:
        """Whether the core has just run `wfi`.

        A run may also end just behind such an instruction by chance, having jumped there. Its hook tells.
        """
        pc = self.pc
        if pc not in self._sleep_before:
            sleeps = (code for code in self.sleep_instructions if self.cpu.read(pc - len(code), len(code)) == code)
            found = (pc - len(code) for code in sleeps)
            self._sleep_before[pc] = next(found, None)
        address = self._sleep_before[pc]
        return address is not None and (address == self._last_sleep or address not in self._watched_sleeps)

    def wake(self, kind: Kind, place: int = 0, value: int = 0) -> None:
        """Raises an interrupt for firmware that waits. If none can come, it would wait for ever."""
        sources = self.sources()
        if sources and not self.has_pending():
            self.record(Event(kind, place, value))
            self.pend(self._next_of(sources))
            self.serve()
        elif kind is Kind.WAKE_FROM_LOOP:
            self.end(Outcome.WAITING, "loops, with no interrupt that could come")
        elif kind is Kind.WAKE_FROM_SLEEP and not sources:
            self.end(Outcome.WAITING, "sleeps, with no interrupt that could come")

    def _rounds(self, steps: int) -> Iterator[None]:
        """Steps, and yields each time that the core is back where it started."""
        start, events = self.pc, len(self.trace.events)
        for _ in range(steps):
            if not self.execute(1) or len(self.trace.events) > events:
                return
            if self.pc == start:
                yield

    def _registers(self) -> list[int]:
        self.trace.effort += _REGISTERS
        return [self.cpu.get(register) for register in (*self.numbered_registers, *self.other_registers)]

    def is_idle(self, steps: int) -> bool:
        """Whether registers and RAM come back to their values within that many instructions."""
        registers, ram = self._registers(), None
        for _ in islice(self._rounds(steps), 8):
            if self._registers() != registers:
                continue
            before, ram = ram, [self.cpu.banks[span][:] for span in self.board.ram]
            self.trace.effort += sum(map(len, ram)) / 10_000
            if before is not None:
                return before == ram
        return False
