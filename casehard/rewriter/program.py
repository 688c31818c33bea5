"""The lifted program: functions, each a graph with one node for each instruction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import ClassVar

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER, Access, Instruction
from casehard.model.errors import LEAVE_IT_OUT, RefusalError
from casehard.model.evidence import Evidence
from casehard.model.exempt import ExemptCode
from casehard.model.ranges import Range
from casehard.model.settings import UNHARDENED, Setting
from casehard.rewriter import graphs
from casehard.rewriter.values import Kind, State, number_of

RESET = 1  # its key among the vectors


class Role(Enum):
    """What a node does to control flow, once the lifter has understood it."""

    PLAIN = auto()
    BRANCH = auto()  # to targets[0], or on to `next`
    JUMP = auto()
    CONDITION = auto()  # chooses between the predicated instructions at targets[0] and at `next`
    SWITCH = auto()  # to targets[register]
    COMPUTED = auto()  # to the target whose old address is in `register`
    CALL = auto()
    INDIRECT_CALL = auto()
    TAIL_CALL = auto()  # stands for the callee's entry; it has no instruction
    INDIRECT_TAIL_CALL = auto()
    RETURN = auto()
    LONG_JUMP = auto()  # a return on a stack that was loaded from memory
    RESUME = auto()  # a kernel goes on in another context
    HALT = auto()  # a return from start-up code
    STOP = auto()


EXITS = (Role.TAIL_CALL, Role.INDIRECT_TAIL_CALL, Role.RETURN)
CALLS = (Role.CALL, Role.INDIRECT_CALL)  # these come back to the function
POINTER_CALLS = (Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL)
ALL_CALLS = (*CALLS, Role.TAIL_CALL, Role.INDIRECT_TAIL_CALL)


class StackChange(Enum):
    """How an instruction sets sp, other than by adding a constant."""

    RESTORE = auto()  # to a known distance from the entry sp
    DYNAMIC = auto()
    SWITCH = auto()  # to a value that has nothing to do with the old stack


@dataclass(frozen=True)
class Convention:
    """The calling convention, as masks of registers."""

    arguments: int
    callee_saved: int
    link: int
    always_live: int

    @property
    def passed(self) -> int:
        """Returns all the registers in which a caller can hand something to a function."""
        return self.arguments | self.callee_saved | self.link


@dataclass(frozen=True)
class Table:
    """A jump table."""

    index: int
    targets: list[int]
    data: Range  # empty if it lies among the firmware's data, and stays
    absorbed: tuple[int, ...] = ()  # addresses of instructions that only served the old table
    indexed_at: tuple[int, int] = (0, 0)  # the instruction that reads `index`, and how far that is shifted left
    may_hold_functions: bool = False
    has_default: bool = False  # the last target also serves every larger index


@dataclass(frozen=True)
class Scratch:
    """The registers lent to a patch. `sp_shift` is how far sp was lowered to spill them."""

    names: tuple[str, ...] = ()
    sp_shift: int = 0
    flags_free: bool = False


@dataclass(frozen=True)
class Patch:
    """Assembly that a pass adds. The rewriter finds its scratch registers and saves the flags."""

    listing: str | Callable[[Scratch], str]
    scratch: int = 0
    sets_flags: bool = False
    keep: int = 0  # registers that must not be lent, although they may be dead
    moves_sp: bool = False  # so nothing can be spilled around it


def no_free_register(address: int) -> RefusalError:
    return RefusalError(address, "no register is free for the check that belongs here", LEAVE_IT_OUT)


@dataclass(eq=False, slots=True)
class Node:
    """One instruction, with what the lifter knows before and after it, and the patches that passes have attached.

    `reads`, `writes`, `live_in` and `live_out` are masks of registers. Passes only read them: `liveness.py` has the
    operations for a pass that needs a register kept.
    """

    address: int
    instruction: Instruction | None
    before: State
    after: State
    role: Role = Role.PLAIN
    next: Node | None = None
    targets: Sequence[Node] = ()
    labels: Sequence[int] = ()  # for a computed jump, the old address of each target
    callee: int | None = None
    register: int = NO_REGISTER
    condition: int | None = None
    table: Table | None = None  # kept until liveness can tell how to rebuild it
    table_entries: Sequence[int] = ()  # for a call through a constant table, the only functions that it may reach
    literal: bytes | None = None  # the value that a pc-relative instruction yields
    stack_change: StackChange | None = None
    predicated: Sequence[Node] = ()  # on the instruction that opens a predicated block: its nodes, in order
    return_label: str | None = None  # a symbol for the address that this call returns to
    is_final: bool = False  # a call to a function whose summary says that it never returns
    prefers_next: bool = False  # a branch that usually goes to `next`, which does not follow it
    reads: int = 0
    writes: int = 0
    live_in: int = 0
    live_out: int = 0
    prefix: Sequence[Patch] = ()
    replacement: Patch | None = None
    suffix: Sequence[Patch] = ()

    @property
    def successors(self) -> Sequence[Node]:
        return (*self.targets, self.next) if self.next else self.targets

    @property
    def access(self) -> Access | None:
        """The load or store that the instruction makes."""
        return self.instruction.access if self.instruction else None

    @property
    def edited(self) -> bool:
        return bool(self.prefix or self.replacement or self.suffix)

    @property
    def known_callee(self) -> int | None:
        """The function that it calls: directly, or through a register that holds a constant."""
        if self.role not in (Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL):
            return self.callee
        held = number_of(self.before.registers[self.register], Kind.CONSTANT) if self.register >= 0 else None
        target = int.from_bytes(self.literal, "little") if self.literal else held
        return None if target is None else target & ~1

    def insert_before(self, patch: Patch) -> None:
        self.prefix = (*self.prefix, patch)

    def insert_after(self, patch: Patch) -> None:
        """Adds a patch behind the instruction. On a call, it runs when the callee returns."""
        self.suffix = (*self.suffix, patch)

    def replace(self, patch: Patch) -> None:
        if self.replacement is not None:
            raise ValueError(f"two passes replace the instruction at {self.address:#x}")
        self.replacement = patch


@dataclass(eq=False)
class Function:
    address: int
    nodes: list[Node]  # in layout order, from the entry
    code: list[Range]
    literals: list[Range]  # pools and tables that move with it
    is_handler: bool = False  # the copy that a vector enters
    address_taken: bool = False
    may_have_hidden_pointer: bool = False  # one that is worked out, unpacked or fetched from the vector table
    is_pointer_confined: bool = False  # no pointer to it gets to the label check, although its address is taken
    certain: bool = True  # otherwise its bytes may be data, and stay as they are
    referenced: bool = True  # otherwise no call or pointer that could be found leads to it
    trusted_as: str | None = None  # its name, if it keeps its privilege
    stays: bool = False  # it lies outside the image or is left out, and is called at its old address
    never_returns: bool = False
    reserved: int = 0  # the registers that no patch may borrow, even by spilling them
    keeps: int = 0  # the registers that a caller relies on it never to write
    stack_areas: list[Range] = field(default_factory=list)  # the stacks that it sets up from a base and a size
    preamble: list[str] = field(default_factory=list)  # runs before the entry node, and no loop returns to it

    @property
    def symbol(self) -> tuple[str, int]:
        return "handler" if self.is_handler else "function", self.address

    @property
    def needs_label(self) -> bool:
        """Whether it gets a pin with a label, or else a row in the lookup table."""
        return self.address_taken and not self.is_pointer_confined

    def with_role(self, *roles: Role) -> Iterator[Node]:
        return (node for node in self.nodes if node.role in roles)

    def stores(self) -> Iterator[tuple[Node, Instruction, Access]]:
        for node in self.nodes:
            if node.instruction and node.instruction.access and node.instruction.access.store:
                yield node, node.instruction, node.instruction.access

    def constants(self) -> set[int]:
        """Returns every constant that a register holds somewhere in the function."""
        held = (number_of(value, Kind.CONSTANT) for node in self.nodes for value in node.after.registers)
        return {number for number in held if number is not None}

    def disable(self, patch: Patch) -> None:
        """Gives up on the function: calling it runs `patch`, which must not come back."""
        entry = self.nodes[0]
        self.nodes = [Node(entry.address, None, entry.before, entry.before, Role.STOP, replacement=patch)]

    def insert_at_entry(self, patch: Patch) -> None:
        """Adds a patch that runs once for each call. A node of its own keeps it out of a loop at the entry."""
        first = self.nodes[0]
        if first.instruction or not first.prefix:
            entry = Node(first.address, None, first.before, first.before, next=first)
            entry.live_in = entry.live_out = first.live_in
            self.nodes.insert(0, entry)
        self.nodes[0].insert_before(patch)

    def end_at(self, last: Node, patch: Patch) -> None:
        """Replaces a node with a patch that does not come back, and drops the code that only it led to."""
        last.role, last.instruction, last.next, last.targets, last.replacement = Role.STOP, None, None, (), patch
        still_reached = graphs.reachable(self.nodes[:1], lambda node: node.successors)
        self.nodes = [node for node in self.nodes if node in still_reached]

    def predecessors(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for successor in node.successors:
                found[successor].append(node)
        return found


@dataclass
class Program:
    jump_listing: ClassVar[str] = "b {}"
    code_bit: ClassVar[int] = 1  # in a pointer to a function
    convention: ClassVar[Convention] = Convention(0xF, 0xFF0, link=1 << 14, always_live=1 << 13 | 1 << 15)  # AAPCS

    image: Image
    vector_table: Range  # where the core starts: empty if that is in code
    initial_sp: int
    vectors: dict[int, int]  # exception number to address
    functions: dict[int, Function]
    handlers: dict[int, Function]
    mentioned: set[int]  # every constant in the code and data
    used_by_code: set[int]  # those that instructions load or build
    calls_vectors: bool  # the firmware fetches handlers from the vector table, and calls them
    reclaimable: list[Range] = field(default_factory=list)  # old code, literals and padding that nothing else needs
    obstacles: list[RefusalError] = field(default_factory=list)  # what stands in the way of any rewriting
    loose_ends: set[int] = field(default_factory=set)  # where code goes on that could not be lifted
    fragments: dict[int, int] = field(default_factory=dict)  # code that was copied into its callers, with its size
    notes: list[str] = field(default_factory=list)
    exempt: ExemptCode = field(default_factory=ExemptCode)
    evidence: Evidence = field(default_factory=Evidence)
    left_out: dict[str, list[Range]] = field(default_factory=dict)  # by the name that reports give it
    entry_stubs: list[int] = field(default_factory=list)  # old entries that unhardened code may call

    def disable_if_unused(self, function: Function, refusal: RefusalError) -> bool:
        """Makes it a violation to call the function, if nothing refers to it, and returns whether that was so.

        An unused library function must not stand in the way of hardening.
        """
        if not function.referenced:
            function.disable(Patch(self.jump_listing.format("violation_call")))
            note = f"nothing refers to the function at {function.address:#010x}, and calling it is now a violation"
            self.notes.append(f"{note}: {refusal.reason}")
        return not function.referenced

    def all_functions(self) -> list[Function]:
        return [*self.functions.values(), *self.handlers.values()]

    def moved_functions(self) -> list[Function]:
        return [function for function in self.all_functions() if not function.stays]

    def referenced_functions(self) -> list[Function]:
        return [function for function in self.all_functions() if function.referenced]

    def callees_of(self, function: Function) -> list[Function]:
        """Returns the functions that it calls or jumps to directly, in address order."""
        addresses = {node.callee for node in function.nodes if node.callee is not None}
        return [self.functions[address] for address in sorted(addresses)]

    def callees_first(self, callees: Callable[[Function], list[Function]] | None = None) -> Iterator[list[Function]]:
        """Yields each function after all that it calls. Those that call one another come as one group."""
        for group in graphs.callees_first(self.all_functions(), callees or self.callees_of):
            yield sorted(group, key=lambda member: member.address)

    def name_of(self, entry: int) -> str:
        return self.image.function_names.get(entry, f"function_{entry:08x}")

    def leaving_out(self, entry: int) -> Setting:
        """Returns the policy setting that leaves this function out."""
        return Setting(UNHARDENED, [self.name_of(entry)])
