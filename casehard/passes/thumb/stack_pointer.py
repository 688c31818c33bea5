"""Keeps sp trustworthy, since the shadow is found through it.

A frame pointer may have been spilled, so sp is never restored from one. While a frame's size is
not fixed, the shadow of its lowest word holds the sp that the function was entered with.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from casehard.isa.instruction import Access, Instruction
from casehard.isa.thumb.arithmetic import displacement, is_move
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.encode import render
from casehard.isa.thumb.registers import CONTROL, FLAGS, IP, LOW, LR, NAMES, NUMBERS, PC, PSP, SP
from casehard.isa.thumb.system import VTOR
from casehard.model.errors import LEAVE_IT_OUT, ONLY_CHECK_CALLS, RefusalError
from casehard.model.ranges import Range
from casehard.model.settings import ONLY_CFI
from casehard.passes.thumb.shadow_stack import Shadow
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch, StackChange
from casehard.rewriter.thumb.transfer import address_of, depth, return_slots
from casehard.rewriter.values import Kind, Value, number_of

_LOAD_TO_USE = 8  # instructions


def new_sp_into(node: Node, instruction: Instruction, register: int, core: Core) -> list[str]:
    """What the instruction would put in sp, put in `register` instead."""
    name, add_constant = NAMES[register], core.add_constant
    if instruction.name == "msr":
        return add_constant(name, NAMES[instruction.n], 0)
    if is_move(instruction):
        return add_constant(name, NAMES[instruction.m], 0)
    if node.literal is not None:
        return [core.load_constant(name, int.from_bytes(node.literal, "little"))]
    if (amount := displacement(instruction)) is not None:
        return add_constant(name, NAMES[instruction.n], amount)
    if instruction.access is None and core.is_armv6m:
        return [f"mov {name}, sp", f"add {name}, {name}, {NAMES[instruction.m]}"]
    if instruction.access is None:
        return [render(instruction, d=register)]
    if instruction.name == "ldr" and instruction.access.registers == (SP,):
        return [render(instruction, t=register)]
    if instruction.access.floating or PC in instruction.access.registers:
        raise RefusalError(node.address, "a return while the frame's size is not fixed", LEAVE_IT_OUT)
    return add_constant(name, "sp", instruction.access.writeback)


def new_sp_in_ip(node: Node, instruction: Instruction, core: Core) -> list[str]:
    if core.is_armv6m and not (instruction.name == "msr" or is_move(instruction)):
        raise RefusalError(node.address, "the firmware computes a new sp in place", ONLY_CHECK_CALLS, ONLY_CFI)
    return new_sp_into(node, instruction, IP, core)


def _transfers(instruction: Instruction, store: bool) -> list[str]:
    """The memory accesses of a push, once sp has moved, or of a pop, before it has."""
    access = instruction.access
    if access is None or not access.writeback or access.store != store:
        return []
    start = access.offset - (access.writeback if store else 0)
    plain = "str" if store else "ldr"
    name = instruction.name if len(access.registers) == 1 and instruction.name.startswith(plain) else plain
    return [
        f"{name}{'t' * store} {NAMES[register]}, [sp, #{start + 4 * position}]"
        for position, register in enumerate(access.registers)
    ]


@dataclass(frozen=True)
class _Frame:
    shadow: Shadow
    floor: int  # how far below the entry sp the shadow's own words end

    @property
    def stack(self) -> Range:
        return self.shadow.stack

    @property
    def core(self) -> Core:
        return self.shadow.core

    def _entry_sp(self, node: Node, register: str, minus: int, pushed: int = 0) -> list[str]:
        if (now := depth(node.before)) is not None:
            return self.core.add_constant(register, "sp", now + pushed - minus)
        return [
            *self.shadow.access("ldr", register, register, pushed),
            *self.core.add_constant(register, register, -minus),
        ]

    def resize(self, node: Node, instruction: Instruction, scratch: Scratch) -> str:
        entry, new = (*scratch.names, NAMES[instruction.m])[:2]
        access = instruction.access
        pushed = -access.writeback if self.core.checks and access and access.store else 0
        if pushed:  # with no unprivileged store, it goes first: the guard has room for it
            first, last = [render(instruction), f"mov {new}, sp"], []
        else:
            first = [*_transfers(instruction, False), *new_sp_into(node, instruction, NUMBERS[new], self.core)]
            last = _transfers(instruction, store=True)
        return "\n".join(
            [
                *first,
                f"{self.core.load_constant(entry, self.stack.start)}\ncmp {new}, {entry}\nblo violation_stack",
                *self._entry_sp(node, entry, self.floor, pushed),
                f"cmp {new}, {entry}\nbhi violation_stack\nmov sp, {new}",
                *self.core.add_constant(entry, entry, self.floor),
                *self.shadow.claim(new, scratch.names[-1]),
                *self.shadow.access("str", entry, new, 0),
                f"mov {new}, sp",
                *last,
            ]
        )

    def restore(self, node: Node, scratch: Scratch) -> str:
        register = scratch.names[0]
        return "\n".join([*self._entry_sp(node, register, depth(node.after) or 0), f"mov sp, {register}"])

    def record(self, now: int, scratch: Scratch) -> str:
        entry, via = scratch.names
        return "\n".join(
            [
                self.shadow.probe(entry),
                *self.shadow.claim(via, entry),
                *self.core.add_constant(entry, "sp", now + scratch.sp_shift),
                *self.shadow.access("str", entry, via, scratch.sp_shift),
            ]
        )

    def switch(self, node: Node, instruction: Instruction, scratch: Scratch) -> str:
        new, bound = scratch.names
        lines = new_sp_into(node, instruction, NUMBERS[new], self.core)
        for limit, condition in ((self.stack.start, "lo"), (self.stack.end, "hi")):
            lines += [self.core.load_constant(bound, limit), f"cmp {new}, {bound}", f"b{condition} violation_stack"]
        return "\n".join([*lines, f"mov sp, {new}"])


def _source(node: Node, instruction: Instruction) -> Value | None:
    return node.before.registers[instruction.n if instruction.name == "msr" else instruction.m]


def _loaded_from(node: Node, register: int, predecessors: dict[Node, list[Node]]) -> tuple[Node, Access] | None:
    """The load that gave the register the value which it has at the node."""
    for _ in range(_LOAD_TO_USE):
        if len(predecessors[node]) != 1:
            break
        node = predecessors[node][0]
        if node.instruction and node.writes >> register & 1:
            if not is_move(node.instruction):
                return (node, node.instruction.access) if node.instruction.access else None
            register = node.instruction.m
    return None


def _reloads_of_first_sp(function: Function, table: int) -> set[Node]:
    """The nodes that give sp the first word of the vector table, found by its address or through VTOR."""
    switches = [node for node in function.nodes if node.stack_change is StackChange.SWITCH]
    predecessors, found = function.predecessors() if switches else {}, set[Node]()

    def address(load: tuple[Node, Access] | None) -> int | None:
        return number_of(address_of(load[1], load[0].before), Kind.CONSTANT) if load else None

    for node in switches:
        if (instruction := node.instruction) is None:
            continue
        source = instruction.n if instruction.name == "msr" else instruction.m
        load = (node, instruction.access) if instruction.access else _loaded_from(node, max(source, 0), predecessors)
        through = _loaded_from(load[0], load[1].base, predecessors) if load and load[1].offset == 0 else None
        if address(load) == table or address(through) == VTOR:
            found.add(node)
    return found


def _require_same_stack(node: Node, instruction: Instruction, stack: Range, may_be_unknown: bool) -> None:
    source = _source(node, instruction)
    hint = int.from_bytes(node.literal, "little") if node.literal else None
    if not instruction.access and source is not None and source.kind in (Kind.CONSTANT, Kind.NEAR):
        hint = source.number
    if not (may_be_unknown if hint is None else stack.start < hint <= stack.end):
        where = "an address that is not known" if hint is None else f"{hint:#010x}, outside the stack {stack}"
        raise RefusalError(node.address, f"the firmware switches sp to {where}", ONLY_CHECK_CALLS, ONLY_CFI)


def refuse_other_stacks(function: Function, stack: Range) -> None:
    """Without a shadow, checks of the limit still know only one stack. A longjmp's sp is not known."""
    for node in function.nodes:
        if node.stack_change is StackChange.SWITCH and node.instruction:
            _require_same_stack(node, node.instruction, stack, may_be_unknown=True)


def _switch_stack(node: Node, instruction: Instruction, frame: _Frame, has_tokens: bool, is_first_sp: bool) -> None:
    source = _source(node, instruction)
    tasks = frame.shadow.tasks
    # A kernel reads the first sp from the vector table, and the routine checks what it gets.
    first = tasks.main_stack.shifted(tasks.first_sp - tasks.main_stack.end) if tasks else frame.stack
    _require_same_stack(
        node, instruction, first, may_be_unknown=is_first_sp or (bool(tasks) and instruction.name == "msr")
    )
    if has_tokens or tasks:
        holds_ip = number_of(node.before.registers[IP], Kind.ENTRY) != IP  # an `svc` only might read it
        if node.live_out & (holds_ip << IP | 1 << LR | FLAGS):
            raise RefusalError(node.address, "ip, lr or the flags are live where sp is set", ONLY_CHECK_CALLS, ONLY_CFI)
        node.replace(Patch("\n".join([*new_sp_in_ip(node, instruction, frame.core), "bl restart"])))
    elif node.literal is None and not (source is not None and source.kind is Kind.CONSTANT and source.proven):
        node.replace(Patch(partial(frame.switch, node, instruction), scratch=2, sets_flags=True, moves_sp=True))


def _record_on_the_way_in(function: Function, frame: _Frame) -> None:
    """A path with a fixed frame that joins one without must bring the record along."""
    for node in function.nodes:
        now = depth(node.after)
        if now is not None and any(depth(successor.before) is None for successor in node.successors):
            if now < frame.floor:
                raise RefusalError(
                    node.address,
                    "paths with different stack depths meet here",
                    LEAVE_IT_OUT,
                )
            insert = node.insert_after if node.role is Role.PLAIN and not node.predicated else node.insert_before
            insert(
                Patch(partial(frame.record, now), scratch=2, sets_flags=frame.core.checks or bool(frame.shadow.tasks))
            )


def protect_stack_pointer(function: Function, shadow: Shadow, has_token: bool, any_tokens: bool, table: int) -> None:
    """`table` is where the vectors lie."""
    changes = [
        (node, node.instruction)
        for node in function.nodes
        if node.stack_change and node.instruction and not node.replacement
    ]
    dynamic = [node for node in function.nodes if depth(node.before) is None]
    lowest = min((slot for node in dynamic for slot in return_slots(node.before)), default=0)
    frame = _Frame(shadow, floor=4 - lowest + 4 * has_token)
    core, reloads = shadow.core, _reloads_of_first_sp(function, table)
    for node, instruction in changes:
        before, after = depth(node.before), depth(node.after)
        if node.stack_change is StackChange.SWITCH:
            _switch_stack(node, instruction, frame, any_tokens, node in reloads)
        elif after is None and node.before.switched:
            reason = "start-up code builds a list on the stack, as the crt0 of rdimon.specs does"
            raise RefusalError(node.address, reason, ONLY_CHECK_CALLS, ONLY_CFI)
        elif after is None:
            new_sp_into(node, instruction, 0, core)  # refuses early what it cannot express
            scratch = 1 if is_move(instruction) and (instruction.m in LOW or not core.is_armv6m) else 2
            scratch = 3 if shadow.claim_needs > 1 else scratch
            node.replace(Patch(partial(frame.resize, node, instruction), scratch, sets_flags=True, moves_sp=True))
        elif before is None:
            node.replace(Patch(partial(frame.restore, node), scratch=1, sets_flags=core.is_armv6m, moves_sp=True))
        else:
            node.replace(Patch("\n".join(core.add_constant("sp", "sp", before - after))))
    if dynamic:
        _record_on_the_way_in(function, frame)


def _keeps_mode(node: Node, register: int, predecessors: dict[Node, list[Node]]) -> bool:
    """A constant without the two mode bits, or a change to other bits of what CONTROL held."""
    if (value := number_of(node.before.registers[register], Kind.CONSTANT)) is not None:
        return not value & 3
    source = predecessors[node][0].instruction if len(predecessors[node]) == 1 else None
    if source is None or source.d != register:
        return False
    return source.name in ("bic", "and") or (source.name == "orr" and source.imm is not None and not source.imm & 3)


def settle_mode_changes(function: Function, core: Core) -> None:
    """The firmware must stay privileged and on the main stack."""
    for node in function.nodes:
        special = node.instruction.operands.get("k") if node.instruction and node.instruction.name == "msr" else None
        if special == PSP:
            raise RefusalError(
                node.address,
                "the firmware uses the process stack, and no exception return goes there",
                ONLY_CHECK_CALLS,
                ONLY_CFI,
            )
        if special == CONTROL and node.instruction:
            if not _keeps_mode(node, node.instruction.n, function.predecessors()):
                raise RefusalError(
                    node.address,
                    "the firmware may drop its privilege or leave the main stack",
                    ONLY_CHECK_CALLS,
                    ONLY_CFI,
                )
            listing = partial(_write_armv6m_control if core.is_armv6m else _write_control, NAMES[node.instruction.n])
            node.replace(Patch(listing, scratch=1 + core.is_armv6m, sets_flags=core.is_armv6m))


def _write_armv6m_control(source: str, scratch: Scratch) -> str:
    value, mask = scratch.names
    return f"mov {value}, {source}\nmovs {mask}, #3\nbics {value}, {value}, {mask}\nmsr control, {value}"


def _write_control(source: str, scratch: Scratch) -> str:
    return f"bic {scratch.names[0]}, {source}, #3\nmsr control, {scratch.names[0]}"
