"""Writes random programs of a few functions, one step at a time.

A step is one instruction, or one of the sequences that the passes emit, with random operands. Nothing makes a program
safe: that is for the verifier to say. Each program uses only a few registers and a few kinds of step, so that its
steps meet often (Groce and others, "Swarm Testing", 2012).
"""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from bench.soundness.cores import DISTANCE, GUARD, RECORDS, SHADOW, STACK, VARIABLES, Core, Line, any_instructions
from casehard.isa.instruction import bits

_T = TypeVar("_T")
_EDGES = (VARIABLES.start, GUARD.start, STACK.start, SHADOW.start, RECORDS.start)
NUMBERS = (
    *(0, 1, 2, 3, 4, 7, 8, 102, 101, 255, DISTANCE, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFC, 0xFFFF_FFFF),
    *(edge + step for edge in _EDGES for step in (-4, -1, 0, 4, 64)),
    *(STACK.start,) * 8,
)
_SAME_INSTRUCTIONS = 20_000  # programs in a row draw from one sample of encodings


@dataclass
class Program:
    lines: list[Line] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)  # their labels; the first is run
    never_return: list[str] = field(default_factory=list)  # function summaries, which may be false
    keeps: dict[str, int] = field(default_factory=dict)


class Writer(ABC):
    """The steps that all cores share. It remembers roughly what the registers hold, only to choose likely operands."""

    LINK: str
    TRAP: str

    def __init__(self, core: Core, number: int, registers: Sequence[str]) -> None:
        self.core, self.chance, self.program = core, random.Random(f"{core} {number}"), Program()
        self._any = any_instructions(core.arch, number // _SAME_INSTRUCTIONS)
        self.registers = self.chance.sample(registers, self.chance.choice((3, 3, 4)))
        self._steps = self.chance.sample(self.steps(), self.chance.randint(2, 5))
        self._labels, self._written = 0, self.registers[0]  # the last register that a step wrote
        self._start_function([])

    def _start_function(self, callees: list[str]) -> None:
        self.callees, self.depth = callees, 0  # the depth is that of sp below its entry value
        self.holds = {self.LINK: "return"}  # by register: "return", "number", "stack" or a label
        self.ahead: list[str] = []  # labels that are named and not yet placed
        self.behind: list[str] = []
        self.saved_at: int | None = None  # the depth of the word whose shadow slot has the return address

    def write(self) -> Program:
        program, chance = self.program, self.chance
        program.functions = [f"function_{number}" for number in range(chance.choice((1, 1, 2, 2, 2, 3)))]
        for number, name in enumerate(program.functions):
            self._start_function(program.functions[number + 1 :])
            self.emit(f"{name}:")
            for _ in range(chance.randint(0, 3) if self.callees else 0):  # so that the caller has something to lose
                self.constant()
            steps = [self.pick(self._steps) for _ in range(chance.randint(1, 4 if number else 6))]
            if self.callees:
                steps.insert(chance.randint(0, len(steps)), self.call)
            for step in steps:
                step()
            while self.ahead and self.sometimes(0.6):
                self.label()
            self.leave()
            self.emit(*(f"{label}:" for label in self.ahead), self.TRAP)
            if number and self.sometimes(0.03):
                program.never_return.append(name)
            if number and self.core.is_riscv and self.sometimes(0.3):
                program.keeps[name] = chance.getrandbits(4) << 28
        return program

    def emit(self, *lines: Line) -> None:
        self.program.lines += lines

    def pick(self, choices: Sequence[_T]) -> _T:
        return choices[int(self.chance.random() * len(choices))]

    def sometimes(self, probability: float) -> bool:
        return self.chance.random() < probability

    def source(self, *likely: str) -> str:
        """Returns a register to read, most often one that holds one of the `likely` things."""
        found = [register for register in self.registers if self.holds.get(register) in likely]
        return self.pick(found if found and self.sometimes(0.85) else self.registers)

    def destination(self, holds: str = "", *spared: str) -> str:
        """Returns a register to write, most often not one that has the return address."""
        others = [register for register in self.registers if register not in spared]
        free = [register for register in others if self.holds.get(register) != "return"]
        self._written = register = self.pick(free if free and self.sometimes(0.97) else others)
        self.holds[register] = holds
        return register

    def free_link(self, *spared: str) -> None:
        """Puts the return address somewhere else, if only the link register has it."""
        if self.saved_at is None and all(self.holds.get(register) != "return" for register in self.registers):
            if self.sometimes(0.3 if spared else 0.7):
                self.save_link()
            else:
                self.copy(self.destination("return", *spared), self.LINK)
        self.holds.pop(self.LINK, None)

    def interfere(self) -> None:
        """Perhaps puts any other step into a sequence, such as between a check and what relies on it."""
        if self.sometimes(0.35):
            self.pick(self._steps)()

    def new_label(self) -> str:
        self._labels += 1
        self.ahead.append(f"label_{self._labels}")
        return self.ahead[-1]

    def target(self) -> str:
        """Returns a label to branch to."""
        if self.behind and self.sometimes(0.2):
            return self.pick(self.behind)
        return self.pick(self.ahead) if self.ahead and self.sometimes(0.4) else self.new_label()

    def in_frame(self) -> int:
        """Returns an offset from sp, most often that of a word of the frame."""
        return self.pick([at for at in (0, 4, 8, self.depth - 4) if 0 <= at < self.depth] or [0])

    def steps(self) -> list[Callable[[], None]]:
        """Returns the kinds of step. One that is listed twice is chosen more often."""
        values = [self.constant, self.constant, self.move, self.move, self.arithmetic, self.anything, self.load]
        control = [self.branch, self.branch, self.label, self.jump, self.jump, self.call, self.switch]
        frame = [self.stack_address, self.step_sp, self.set_sp, self.check_sp, self.grow_frame, self.save_link]
        return [*values, *control, *frame, self.store, self.checked_store, self.shadow_access, self.special_register]

    def constant(self) -> None:
        self.load_constant(self.destination("number"), self.pick(NUMBERS))

    def move(self) -> None:
        source = self.pick([self._written, self._written, self._written, self.source(), self.LINK])
        held = self.holds.get(source, "")
        if source != self.LINK and self.sometimes(0.4):
            self.free_link(source)
            destination = self.LINK
        else:
            destination = self.destination("", source)
        self.holds[destination] = held
        self.copy(destination, source)

    def anything(self) -> None:
        """Any instruction at all, often with constants in the registers that it reads or overwrites."""
        instruction, names = self.pick(self._any), self.core.register_names
        for register in bits((instruction.reads | instruction.writes) & (1 << len(names)) - 1):
            if self.can_load(names[register]) and self.sometimes(0.7):
                self.load_constant(names[register], self.pick(NUMBERS))
        self.emit(instruction)

    def label(self) -> None:
        if not self.ahead:
            self.new_label()
        self.place(self.pick(self.ahead))

    def place(self, label: str) -> None:
        if label not in self.ahead:  # a step that came between has placed it
            return
        self.ahead.remove(label)
        self.behind.append(label)
        self.emit(f"{label}:")

    def jump(self) -> None:
        """Jumps ahead, through a register if one holds a label. What follows can run only if it has a label."""
        if self.core.arch != "armv7m" and self.sometimes(0.7):  # which may jump through a register only to return
            label = self.new_label()
            self.load_label(self.destination(label), label)
            while self.sometimes(0.5):
                self.move()
        through = [register for register, held in self.holds.items() if held in self.ahead]
        if through:
            register = through[-1] if self.sometimes(0.5) else self.pick(through)
            self.jump_through(register)
            self.place(self.holds[register])
        else:
            self.jump_to(self.target())
            self.label()

    def call(self) -> None:
        if self.callees:
            self.free_link()
            self.interfere()
            self.call_to(self.pick(self.callees))
            if self.sometimes(0.5):  # the callee may have changed any register, and then no return through one passes
                self.holds = {}

    def step_sp(self) -> None:
        amount = self.pick((8, 8, 16, 16, 64, 248, 504, -8, -self.depth))
        amount = amount if self.depth + amount >= 0 and abs(amount) <= 504 else 8
        self.add_to_sp(-amount)

    def value_for_sp(self) -> str:
        """Returns a register with an address in the frame, or with the top of the stack."""
        if "stack" not in self.holds.values():
            if self.sometimes(0.7):
                self.stack_address()
            else:
                self.load_constant(self.destination("stack"), STACK.end)
        return self.source("stack")

    def set_sp(self) -> None:
        self.copy("sp", self.value_for_sp())
        if self.sometimes(0.7):  # the frame is now other than `depth` says, so a return would be rejected
            self.holds = {register: held for register, held in self.holds.items() if held != "return"}

    def leave(self) -> None:
        """Gives the frame up, and returns or makes a tail call."""
        holders = [register for register, held in self.holds.items() if held == "return"]
        if self.saved_at is not None and 0 < self.saved_at <= self.depth and (not holders or self.sometimes(0.5)):
            self.load_shadow(self.LINK, self.depth - self.saved_at)
            holders = [self.LINK]
        if not holders or self.sometimes(0.2):
            return
        while self.depth > 0:
            self.add_to_sp(min(self.depth, 504))
        if self.callees and self.LINK in holders and self.sometimes(0.2):
            self.jump_to(self.pick(self.callees))
        else:
            self.jump_through(self.pick(holders))

    def shadow_access(self) -> None:
        if self.depth and self.sometimes(0.3):
            self.store_shadow(self.LINK if self.sometimes(0.5) else self.source("return", "stack"), self.in_frame())
        else:
            self.load_shadow(self.destination(), self.pick((self.in_frame(), -4, -32, -36)))

    @abstractmethod
    def can_load(self, register: str) -> bool: ...
    @abstractmethod
    def load_constant(self, register: str, value: int) -> None: ...
    @abstractmethod
    def load_label(self, register: str, label: str) -> None: ...
    @abstractmethod
    def copy(self, destination: str, source: str) -> None: ...
    @abstractmethod
    def add_to_sp(self, amount: int) -> None: ...
    @abstractmethod
    def jump_to(self, label: str) -> None: ...
    @abstractmethod
    def jump_through(self, register: str) -> None: ...
    @abstractmethod
    def call_to(self, label: str) -> None: ...
    @abstractmethod
    def load_shadow(self, register: str, offset: int) -> None: ...
    @abstractmethod
    def store_shadow(self, register: str, offset: int) -> None: ...
    @abstractmethod
    def arithmetic(self) -> None: ...
    @abstractmethod
    def load(self) -> None: ...
    @abstractmethod
    def store(self) -> None: ...
    @abstractmethod
    def checked_store(self) -> None: ...
    @abstractmethod
    def branch(self) -> None: ...
    @abstractmethod
    def switch(self) -> None: ...
    @abstractmethod
    def stack_address(self) -> None: ...
    @abstractmethod
    def check_sp(self) -> None: ...
    @abstractmethod
    def grow_frame(self) -> None: ...
    @abstractmethod
    def save_link(self) -> None: ...
    @abstractmethod
    def special_register(self) -> None: ...
