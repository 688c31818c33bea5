"""Turns a function and its patches into items for the assembler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.layout import Label
from casehard.isa.riscv.items import Align, Branch, Item, Jump, Relative, parse
from casehard.isa.riscv.registers import FLOAT_NAMES, NAMES, RA, SP, T2, ZERO
from casehard.rewriter.program import POINTER_CALLS, Function, Node, Patch, Role
from casehard.rewriter.riscv import jumps, patches
from casehard.rewriter.riscv.fetch import CONSTANT, SEMIHOST
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.rewriter.unwinding import Serves

HALT = "stay:\nj stay"
_STOP = ".trap"
_SEMIHOST = "slli.wide zero, zero, 31\nebreak.wide\nsrai.wide zero, zero, 7"
_AUIPC_REACH = (1 << 31) - (1 << 26)  # leaves room for the code to move

Piece = Item | str  # a listing is parsed last, so that equal pieces of two functions compare equal
Switch = Callable[[Node, Callable[[Node], Hashable]], list[Item]]


class Fragments:
    """Merges equal copies of millicode and shared tails, which were copied into each function for analysis."""

    def __init__(self, program: RiscVProgram, enabled: bool) -> None:
        users = Counter(
            at for function in program.moved_functions() for at in {node.address for node in function.nodes}
        )
        self.shared = {address for address, count in users.items() if count > 1 and enabled}
        self.labelled: dict[str, list[Piece]] = {}  # each fragment, with a label at each node of one of its copies
        self._names: dict[tuple[object, ...], str] = {}

    def name_for(self, labelled: list[Piece]) -> str:
        """Returns the name of the fragment with these pieces, which is new unless an equal one exists."""
        pieces = [piece for piece in labelled if not (isinstance(piece, Label) and isinstance(piece.name, Node))]
        key = tuple(piece.code if isinstance(piece, Instruction) else piece for piece in pieces)
        name = self._names.setdefault(key, f"fragment_{len(self._names)}")
        self.labelled[name] = labelled
        return name


def assembled(pieces: Iterable[Piece], program: RiscVProgram) -> list[Item]:
    return [item for piece in pieces for item in (parse(piece, program.core) if isinstance(piece, str) else (piece,))]


class _Lowering:
    def __init__(self, program: RiscVProgram, function: Function, fragments: Fragments, switch: Switch | None) -> None:
        self._program, self._function, self._fragments, self._switch = program, function, fragments, switch
        self._predecessors = function.predecessors()
        self._trees: dict[object, tuple[Hashable, list[Item]]] = {}
        self._elsewhere: set[Node] = set()  # in a fragment, or fused with the node before
        self._tails: dict[Node, str] = {}
        self._calls: dict[Node, tuple[str, Node]] = {}  # a fragment, and where it comes back to

    def _line_from(self, head: Node) -> list[Node]:
        """Returns the shared nodes that follow one another, up to a return from the function or fragment."""
        line, node = list[Node](), head
        while node.address in self._fragments.shared and node is not self._function.nodes[0] and node not in line:
            if line and len(self._predecessors[node]) > 1:
                break
            line.append(node)
            is_jump = node.role is Role.JUMP and node.instruction is not None
            if node.role is Role.RETURN or (is_jump and node.instruction and node.instruction.name == "jalr"):
                return line
            if node.role not in (Role.PLAIN, Role.JUMP) or (is_jump and node.writes):
                break
            node = node.successors[0]
        return []

    def _outline(self) -> None:
        """Moves the function's shared runs of nodes out into fragments."""
        fallen_into = {node.next for node in self._function.nodes}
        for jump in self._function.with_role(Role.JUMP):
            head = jump.targets[0]
            if head in fallen_into or head in self._elsewhere or jump in self._elsewhere:
                continue
            line = self._line_from(head)
            comes_back = bool(line) and line[-1].role is Role.JUMP
            if not line or comes_back != bool(jump.writes) or (comes_back and len(self._predecessors[head]) > 1):
                continue
            pieces = [piece for node in line for piece in (Label(node), *self._patched(node))]
            if comes_back and any(isinstance(piece, str) and ":" in piece for piece in pieces):
                continue  # where paths meet in it, the verifier could not tell its callers apart
            self._elsewhere.update(line)
            if comes_back and line[-1].instruction:
                self._calls[jump] = self._fragments.name_for([*pieces, line[-1].instruction]), line[-1].targets[0]
            else:
                self._tails[head] = self._fragments.name_for(pieces)

    def pieces(self) -> list[Piece]:
        self._outline()
        nodes = self._function.nodes
        order = [
            node for node in nodes if node is nodes[0] or (node not in self._elsewhere and self._label(node) is node)
        ]
        pieces: list[Piece] = list(self._function.preamble)
        for node, following in zip(order, [*order[1:], None], strict=True):
            pieces += [Label(node), *(() if node in self._elsewhere else self._patched(node, following))]
            target = node.targets[0] if node.role is Role.JUMP else node.next
            if node in self._calls:
                target = self._calls[node][1]
            if target is not None and target is not following:
                pieces.append(Jump(self._label(target), via=self._via(target)))
        for label, tree in self._trees.values():
            pieces += [Label(label), *tree]
        return pieces

    def _via(self, node: Node) -> int:
        """Returns a register that a far jump to the node may use."""
        free = patches.dead_registers(node.live_in | 1 << RA, many=True) if node.role is Role.TAIL_CALL else []
        return free[0] if free else T2

    def _has_no_caller(self, node: Node) -> bool:
        """Returns whether a tail call has nowhere to return to, as in a handler or in start-up code."""
        return self._function.is_handler or not self._program.frames.balanced(node.before)

    def _is_external(self, call: Node) -> bool:
        return self._program.exempt.is_external(call.callee or 0)

    def _label(self, node: Node) -> Hashable:
        """Returns the name to jump to for a node. For a plain tail call, that is the callee."""
        is_plain = node.role is Role.TAIL_CALL and not (node.instruction or node.edited or self._has_no_caller(node))
        if is_plain and not self._is_external(node):
            return "function", node.callee
        return self._tails.get(node, node)

    def _expand(self, node: Node, patch: Patch, live: int, keep: int = 0, after: bool = False) -> str:
        state = node.after if after else node.before
        return patches.expand(patch, live, keep | self._function.reserved, state, node.address, self._program.frames)

    def _patched(self, node: Node, following: Node | None = None) -> list[Piece]:
        """Returns the node's pieces, with its patches."""
        pieces: list[Piece] = [self._expand(node, patch, node.live_in) for patch in node.prefix]
        if node.replacement:
            pieces.append(self._expand(node, node.replacement, node.live_in | node.live_out, node.reads | node.writes))
        else:
            pieces += self._own(node, following)
        if node.return_label:
            pieces.append(Label(node.return_label))
        if node.next is None and _could_go_on(node):
            pieces.append(_STOP)
        return pieces + [self._expand(node, patch, node.live_out, after=True) for patch in node.suffix if node.next]

    def _own(self, node: Node, following: Node | None) -> list[Piece]:
        """Returns the pieces for an instruction that no patch replaces."""
        role, instruction, core = node.role, node.instruction, self._program.core
        if instruction and instruction.name == "mret" and node.callee is not None:
            entry = NAMES[patches.dead_registers(node.live_in | 1 << RA, many=True)[0]]
            link = f"jal ra, start\n{HALT}\nstart:\n" if self._has_no_caller(node) else ""
            return [f"{link}la {entry}, function_{node.callee:x}\ncsrw mepc, {entry}\nmret\n.trap"]
        if role is Role.TAIL_CALL:
            callee, via, is_far = ("function", node.callee), self._via(node), self._is_external(node)
            return (
                [Jump(callee, RA, via, is_far), HALT]
                if self._has_no_caller(node)
                else [Jump(callee, ZERO, via, is_far)]
            )
        if role is Role.HALT:
            return [HALT]
        if instruction is None:
            return []
        if role is Role.CALL:
            return [Jump(("function", node.callee), RA, always_far=self._is_external(node))]
        if role is Role.BRANCH:
            target = node.targets[0]
            return [Branch(instruction.name, instruction.n, instruction.m, self._label(target), self._via(target))]
        if role is Role.JUMP:
            return [Jump(self._calls[node][0], instruction.d)] if node in self._calls else []
        if role is Role.SWITCH and self._switch:
            return list(self._switch(node, self._slot_label))
        if role is Role.SWITCH:
            return list(jumps.switch(node, self._predecessors, self._slot_label, core))
        if role is Role.COMPUTED:
            if (key := (node.register, tuple(node.targets))) not in self._trees:
                self._trees[key] = Serves(node), jumps.search_tree(node, self._label, core, self._expand)
            return [Jump(self._trees[key][0])]
        return self._plain(node, instruction, following)

    def _slot_label(self, node: Node) -> Hashable:
        """Returns what a table's slot jumps to. That jump is short, so a far target gets a nearer place."""
        if self._label(node) is node:
            return node
        return self._trees.setdefault(node, (Serves(node), [Jump(self._label(node), via=self._via(node))]))[0]

    def _plain(self, node: Node, instruction: Instruction, following: Node | None) -> list[Piece]:
        if instruction.name == SEMIHOST:
            return [Align(16), _SEMIHOST]  # a debugger wants all three on one page
        if instruction.name == CONSTANT:
            return self._constant(node, instruction.d, instruction.imm or 0, following)
        if node.role in POINTER_CALLS and instruction.name == "jal":
            return [f"jalr {NAMES[instruction.d]}, 0(zero)"]
        return [instruction]

    def _constant(self, node: Node, register: int, value: int, following: Node | None) -> list[Piece]:
        """Returns pieces that load what an `auipc` used to compute."""
        if not node.live_out >> register & 1:
            return []
        if register == SP:  # never half set
            patch = Patch(lambda s: f"li {s.names[0]}, {value}\nmv sp, {s.names[0]}", 1, moves_sp=True)
            return [self._expand(node, patch, node.live_out)]
        in_flash = self._program.image.initial_address(node.address)
        is_near, name = abs(value - in_flash) < _AUIPC_REACH, NAMES[register]
        if is_near and following and (fused := self._fused_access(node, register, value, following)):
            return [fused]
        if is_near and self._program.core.xlen == 64 and value >> 31:
            return [Relative(register, f"addi {name}, {name}, {{}}", value)]
        return [f"li {name}, {value}"]

    def _fused_access(self, node: Node, register: int, value: int, user: Node) -> Relative | None:
        """Returns an `auipc` and the one load or store that uses it, so that they stay two instructions."""
        instruction = user.instruction
        access = instruction.access if instruction and instruction.imm is not None else None
        is_user = access and access.base == register and user is node.next
        if not (instruction and access and is_user) or user.edited or node.edited:
            return None
        is_stored = access.store and not access.floating and access.registers[0] == register
        if is_stored or (user.live_out & ~user.writes) >> register & 1 or len(self._predecessors[user]) > 1:
            return None
        moved = (FLOAT_NAMES if access.floating else NAMES)[access.registers[0]]
        self._elsewhere.add(user)
        return Relative(register, f"{instruction.name} {moved}, {{}}({NAMES[register]})", value + access.offset)


def _could_go_on(node: Node) -> bool:
    """Returns whether the core might run on behind a node that has no successor, so that a trap is needed."""
    instruction = node.instruction
    stops = node.role in (Role.STOP, Role.CALL, Role.INDIRECT_CALL) and not node.is_final
    return stops and instruction is not None and instruction.flow is not Flow.INDIRECT_JUMP


def lower(program: RiscVProgram, function: Function, fragments: Fragments, switch: Switch | None = None) -> list[Item]:
    """Returns the function's items. `switch` writes table jumps in another way."""
    return assembled(_Lowering(program, function, fragments, switch).pieces(), program)
