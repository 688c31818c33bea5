"""What the prover needs to know of an instruction set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction, bits
from casehard.model.manifest import Manifest
from casehard.proving.path import Path, UnsupportedError
from casehard.proving.terms import Value, leaf

if TYPE_CHECKING:
    from casehard.proving.follower import Follower

Step = tuple[Flow, Value]  # only NEXT, BRANCH, JUMP, CALL and TRAP; and where control goes, as a function pointer
VIOLATION, RETURN, BY_POINTER = "violation", "return", "by pointer"


class Machine(ABC):
    names: tuple[str, ...]
    sp: int
    link: int
    hidden: int  # one more register, for the floating-point unit and the sticky flags
    code_bit: int  # set in a function pointer
    always_live: int
    arguments: int
    results: int
    callee_saved: int
    preserved: int  # what the original may rely on across any call

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    @abstractmethod
    def decode(self, image: Image, address: int, in_it: bool = False) -> Instruction | None: ...

    @abstractmethod
    def execute(self, path: Path, instruction: Instruction) -> Step: ...

    @abstractmethod
    def routine(self, path: Follower, name: str, offset: int) -> tuple[str, Value] | Step | None:
        """What a trusted routine stands for. None for one that is run like any other code."""

    @abstractmethod
    def may_be_switch(self, instruction: Instruction) -> bool: ...

    @abstractmethod
    def has_label(self, image: Image, pin: int) -> bool: ...

    def step(self, path: Path) -> Step:
        """Decodes and runs the instruction at the path's pc."""
        instruction = self.decode(path.image, path.pc, bool(path.predicates))
        if instruction is None:
            raise UnsupportedError(f"no known instruction lies at {path.pc:#010x}")
        step = self.execute(path, instruction)
        path.visited.append(path.pc)
        return step

    def opaque(self, path: Path, instruction: Instruction) -> None:
        """Runs an instruction of which there is no model.

        Its results are some function of its operands, the same in both images.
        """
        sources = (path.registers[number] for number in (*bits(instruction.reads), self.hidden))
        whole = leaf("opaque", instruction.code, *sources)
        for number in (*bits(instruction.writes), self.hidden):
            path.set(number, self.cut_to_width(number, leaf("opaque", whole, number)))

    def cut_to_width(self, register: int, value: Value) -> Value:
        """The value, cut to the width of the register or flag that gets it."""
        return value
