"""What the lifter needs to know about RISC-V and its compilers."""

from __future__ import annotations

from functools import partial
from typing import cast

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction, bits
from casehard.isa.riscv.arithmetic import moved_register
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.registers import ARGUMENTS, CALLEE_SAVED, RA, SP, T0, TEMPORARIES, ZERO
from casehard.rewriter.lifting.dialect import Dialect
from casehard.rewriter.lifting.walk import LABEL_REACH, Body, Key, Knowledge, Step, Walk
from casehard.rewriter.program import Node, Role
from casehard.rewriter.riscv import pointers, transfer
from casehard.rewriter.riscv.fetch import fetch
from casehard.rewriter.riscv.tables import reads_temporaries
from casehard.rewriter.riscv.walk import RiscVWalk

_LONGEST_LEAF_PATH, _LONGEST_PROLOGUE = 200, 24
_ALL_REGISTERS = 0xFFFF_FFFE


class RiscV(Dialect):
    walk, code_bit = RiscVWalk, 0
    nops = (0x0001, 0x0013)
    padding = (0x0000, *nops, 0xFFFF)
    addresses_built = staticmethod(pointers.addresses_built)

    def __init__(self, core: Core, boundaries: list[int], gp: int | None) -> None:
        self.core, self.boundaries = core, boundaries
        self.frames = transfer.frames_for(core.xlen, gp)
        self.entry_state = transfer.entry_state(self.frames)
        self._decoded: dict[int, Instruction | None] = {}

    def decode_at(self, image: Image, address: int) -> Instruction | None:
        if address not in self._decoded:
            self._decoded[address] = fetch(image, address, self.core)
        return self._decoded[address]

    def saves_link(self, instruction: Instruction | None) -> bool:
        access = instruction.access if instruction else None
        return bool(access and access.store and access.base == SP and access.registers == (RA,) and not access.floating)

    def has_prologue(self, image: Image, address: int) -> bool:
        first = self.decode_at(image, address)
        if first is not None and first.flow is Flow.CALL and first.d == T0:
            address += first.imm or 0
            first = self.decode_at(image, address)
        if first is None or (first.name, first.d, first.n) != ("addi", SP, SP) or (first.imm or 0) >= 0:
            return False
        for _ in range(_LONGEST_PROLOGUE):
            instruction = self.decode_at(image, address)
            if instruction is None or instruction.flow not in (Flow.NEXT, Flow.JUMP) or self.saves_link(instruction):
                return self.saves_link(instruction)
            address += instruction.imm or 0 if instruction.flow is Flow.JUMP else instruction.size
        return False

    def starts_function(self, known: Knowledge, address: int) -> bool:
        for _ in range(_LONGEST_LEAF_PATH):
            instruction = self.decode_at(known.image, address)
            # No data lies among the code, so the walk must go on and refuse this.
            if instruction is None or instruction.name.startswith("cm."):
                return False
            if known.is_function(address) or self.saves_link(instruction):
                return True
            if instruction.flow is Flow.INDIRECT_JUMP:
                return instruction.n == RA
            if instruction.flow is Flow.CALL and instruction.d != RA:
                return self.has_prologue(known.image, address)
            if instruction.writes >> RA & 1 or not any(instruction.code):
                return False
            address += instruction.imm or 0 if instruction.flow is Flow.JUMP else instruction.size
        return False

    def may_be_extension(self, image: Image, address: int) -> bool:
        return image.number(address, 2) not in (None, *self.padding)

    def may_be_tail_call(self, jump: Instruction) -> bool:
        return jump.flow is Flow.JUMP

    def is_left_to_linker(self, jump: Instruction) -> bool:
        return jump.size == 8

    def uses_garbage(self, body: Body) -> bool:
        for key, step in body.steps.items():
            instruction = step.instruction
            if instruction is None or key.address < body.walk.entry or moved_register(instruction) is not None:
                continue
            if not any(instruction.code) and (step.next or key.address - body.walk.entry < _LONGEST_PROLOGUE):
                return True
            access, reads = instruction.access, 0 if instruction.name == "ecall" else instruction.reads
            used = 1 << access.base if access and access.store else reads
            if any(map(body.walk.states[key].holds_entry_value, bits(used & (CALLEE_SAVED | TEMPORARIES)))):
                return True
        return False

    def is_label(self, known: Knowledge, entry: int, end: int, address: int) -> bool:
        return entry < address < end and self.decode_at(known.image, address) is not None

    def find_labels(self, known: Knowledge, walk: Walk, steps: dict[Key, Step]) -> dict[int, list[int]]:
        """Returns the labels for jumps whose target went through a variable.

        A jump from a balanced frame is taken for a tail call.
        """
        sites = [
            key.address
            for key, step in steps.items()
            if step.instruction and step.instruction.name == "jalr" and step.instruction.n != RA and not step.table
            if step.role is Role.COMPUTED
            or (step.problem and not step.problem.unbalanced and step.instruction.d == ZERO)
        ]
        if not sites:
            return {}
        start = cast(RiscVWalk, walk).start_of_code_at(min(sites))
        is_label = partial(self.is_label, known, start, known.end_after(max(sites)))
        built = pointers.addresses_built(steps)
        in_tables = set(pointers.labels_among(known.image, built, self.core.xlen // 8, is_label)) - built
        # The next function may not be known yet, so a constant that lies far on is taken for something else.
        furthest = max(max(sites) + (0 if in_tables else LABEL_REACH), *in_tables, *(key.address for key in steps))
        found = in_tables | {number for number in built if number <= furthest and is_label(number)}
        labels = sorted(label for label in found if not self.has_prologue(known.image, label))
        return {site: labels for site in sites if labels and not set(labels) <= set(known.labels.get(site, ()))}

    def own_labels(self, body: Body) -> set[Key]:
        """Returns the targets of computed jumps, unless they may be functions.

        A table of functions that follow their caller looks like a switch with no bound.
        """
        jumps = [step for step in body.steps.values() if step.role is Role.COMPUTED]
        doubtful = len(jumps) == 1 and jumps[0].table and jumps[0].table.may_hold_functions
        doubtful = doubtful and not reads_temporaries(body.steps, jumps[0].targets)
        return set() if doubtful else {target for step in jumps for target in step.targets}

    def complete(self, node: Node, step: Step, key: Key, nodes: dict[Key, Node]) -> None:
        if instruction := step.instruction:
            is_trap_return = step.role is Role.RESUME or (instruction.name == "mret" and step.role is Role.RETURN)
            node.reads, node.writes = _ALL_REGISTERS if is_trap_return else instruction.reads, instruction.writes
            if step.role is Role.RESUME and not node.before.switched:  # it starts another program, with arguments
                node.reads = ARGUMENTS
            if step.role is Role.TAIL_CALL:
                node.reads |= 1 << self.frames.link
            if step.role in (Role.COMPUTED, Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL, Role.LONG_JUMP, Role.RESUME):
                node.register = max(ZERO, instruction.n)
            node.table = step.table
            if step.role is Role.COMPUTED and instruction.imm:  # the register holds the target less this
                node.labels = tuple(target.address - instruction.imm for target in step.targets)
