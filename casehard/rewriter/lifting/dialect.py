"""What the lifter asks of an instruction set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable

from casehard.image.image import Image
from casehard.isa.instruction import Instruction
from casehard.model.ranges import Range
from casehard.rewriter.frames import Frames
from casehard.rewriter.lifting.walk import Body, Key, Knowledge, Step, Walk
from casehard.rewriter.program import Node
from casehard.rewriter.values import State


class Dialect(ABC):
    """The facts about an instruction set and its compilers that the search for functions needs."""

    frames: Frames
    entry_state: State
    walk: type[Walk]
    code_bit: int  # added to a function's address in a pointer
    nops: tuple[int, ...]  # halfwords
    padding: tuple[int, ...]

    @abstractmethod
    def decode_at(self, image: Image, address: int) -> Instruction | None: ...

    @abstractmethod
    def saves_link(self, instruction: Instruction | None) -> bool: ...

    @abstractmethod
    def has_prologue(self, image: Image, address: int) -> bool: ...

    @abstractmethod
    def starts_function(self, known: Knowledge, address: int) -> bool:
        """Returns whether this code returns through the link register, as code after a call cannot."""

    @abstractmethod
    def may_be_extension(self, image: Image, address: int) -> bool:
        """Returns whether bytes that do not decode may be an instruction that the decoder lacks."""

    @abstractmethod
    def may_be_tail_call(self, jump: Instruction) -> bool: ...

    @abstractmethod
    def is_left_to_linker(self, jump: Instruction) -> bool:
        """Returns whether the jump is wider than an assembler would pick for a label of its own."""

    @abstractmethod
    def uses_garbage(self, body: Body) -> bool:
        """Returns whether it computes with flags or registers that hold no argument, as no function does."""

    @abstractmethod
    def addresses_built(self, steps: dict[Key, Step]) -> set[int]:
        """Returns the constants that a function forms in the ways that a linker can fill in."""

    def data_in_code(self, image: Image, steps: dict[Key, Step]) -> Iterable[Range]:
        """Returns the strings and constants that a function keeps beside its literals, and points to."""
        return ()

    def may_not_be_passed(self, instruction: Instruction) -> bool:
        """Returns whether a compiler may end a function with this, although it is no call or jump."""
        return False

    @abstractmethod
    def find_labels(self, known: Knowledge, walk: Walk, steps: dict[Key, Step]) -> dict[int, list[int]]:
        """Returns the newly found targets of computed jumps. An empty list means that they cannot be told."""

    @abstractmethod
    def own_labels(self, body: Body) -> set[Key]:
        """Returns the function's own labels, which are no second entries although pointers lead there."""

    @abstractmethod
    def complete(self, node: Node, step: Step, key: Key, nodes: dict[Key, Node]) -> None:
        """Fills in the registers that a node reads, writes and jumps through."""
