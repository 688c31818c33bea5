"""The Thumb listings that keep sp trustworthy. `passes/stack_pointer.py` decides where they go."""

from __future__ import annotations

from functools import partial
from itertools import islice

from casehard.isa.instruction import Access, Instruction
from casehard.isa.thumb.arithmetic import displacement, is_move
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.encode import render
from casehard.isa.thumb.registers import CONTROL, FLAGS, IP, LOW, LR, NAMES, NUMBERS, PC, PSP, SP
from casehard.isa.thumb.system import VTOR
from casehard.model.errors import LEAVE_IT_OUT, RefusalError, only_cfi_possible
from casehard.model.ranges import Range
from casehard.passes.stack_pointer import StackPointer, require_same_stack
from casehard.passes.thumb.shadow_stack import Shadow
from casehard.planning.plan import Plan
from casehard.rewriter.graphs import single_path_back
from casehard.rewriter.program import Function, Node, Patch, Scratch, StackChange
from casehard.rewriter.thumb.transfer import FRAMES, constant_address, depth
from casehard.rewriter.values import Kind, Value

_LOAD_TO_USE = 8  # instructions


def new_sp_into(node: Node, instruction: Instruction, register: int, core: Core) -> list[str]:
    """Returns the lines that put in `register` what the instruction would put in sp."""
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
        raise RefusalError(node.address, "the function returns while its frame has a variable size", LEAVE_IT_OUT)
    return add_constant(name, "sp", instruction.access.writeback)


def new_sp_in_ip(node: Node, instruction: Instruction, core: Core) -> list[str]:
    if core.is_armv6m and not (instruction.name == "msr" or is_move(instruction)):
        raise only_cfi_possible(node.address, "the firmware computes a new sp in sp itself, where it cannot be checked")
    return new_sp_into(node, instruction, IP, core)


def _transfers(instruction: Instruction, store: bool) -> list[str]:
    """Returns the single stores of a push, once sp has moved, or the loads of a pop, before it has."""
    access = instruction.access
    if access is None or not access.writeback or access.store != store:
        return []
    start = access.offset - (access.writeback if store else 0)
    plain = "str" if store else "ldr"
    name = instruction.name if len(access.registers) == 1 and instruction.name.startswith(plain) else plain
    name = f"{name}t" if store else name
    return [f"{name} {NAMES[register]}, [sp, #{start + 4 * at}]" for at, register in enumerate(access.registers)]


def _source(instruction: Instruction) -> int:
    return instruction.n if instruction.name == "msr" else instruction.m


def _loaded_sp(node: Node, instruction: Instruction) -> Value | None:
    """Returns what is known of the value that the instruction loads into sp."""
    if instruction.access:
        return Value(Kind.CONSTANT, int.from_bytes(node.literal, "little")) if node.literal else None
    return node.before.registers[_source(instruction)]


def _loaded_from(user: Node, register: int, predecessors: dict[Node, list[Node]]) -> tuple[Node, Access] | None:
    """Returns the load that gave the register the value which it has at `user`."""
    for node in islice(single_path_back(user, predecessors), _LOAD_TO_USE):
        if node.instruction and node.writes >> register & 1:
            if not is_move(node.instruction):
                return (node, node.access) if node.access else None
            register = node.instruction.m
    return None


def _reloads_first_sp(function: Function, node: Node, instruction: Instruction, table: int) -> bool:
    """Returns whether sp gets the first word of the vector table, found by its address or through VTOR."""
    predecessors = function.predecessors()
    load = (node, node.access) if node.access else _loaded_from(node, max(_source(instruction), 0), predecessors)
    if load is None:
        return False
    base = _loaded_from(load[0], load[1].base, predecessors) if load[1].offset == 0 else None
    through_vtor = base is not None and constant_address(base[1], base[0].before) == VTOR
    return through_vtor or constant_address(load[1], load[0].before) == table


def refuse_other_stacks(function: Function, stack: Range) -> None:
    """Refuses a load of sp that is known to leave the stack. Without a shadow stack, that of a `longjmp` is unknown."""
    for node in function.nodes:
        if node.stack_change is StackChange.SWITCH and node.instruction:
            require_same_stack(node, _loaded_sp(node, node.instruction), stack, may_be_unknown=True)


class ThumbStackPointer(StackPointer):
    def __init__(self, shadow: Shadow, plan: Plan, vector_table: int) -> None:
        super().__init__(FRAMES, plan)
        self._shadow, self._core, self._vector_table = shadow, shadow.core, vector_table

    def switch_stack(self, function: Function, node: Node, instruction: Instruction) -> Patch | None:
        """Checks a new sp against both ends of the stack. With tasks or `setjmp`, the routine `restart` does.

        msr msp, r0      →    mov r1, r0                    or    mov ip, r0
                              ldr r2, =STACK_START                bl  restart
                              cmp r1, r2
                              blo violation_stack
                              ldr r2, =STACK_END
                              cmp r1, r2
                              bhi violation_stack
                              mov sp, r1
        """
        # A kernel reads the first sp from the vector table, and the routine checks what it gets.
        by_kernel = bool(self._shadow.tasks) and instruction.name == "msr"
        may_be_unknown = by_kernel or _reloads_first_sp(function, node, instruction, self._vector_table)
        require_same_stack(node, _loaded_sp(node, instruction), self.first_stack, may_be_unknown)
        if self.needs_restart:
            ip = 0 if node.before.holds_entry_value(IP) else 1 << IP  # only an `svc` might read the caller's
            if node.live_out & (ip | 1 << LR | FLAGS):
                raise only_cfi_possible(
                    node.address, "checking this new sp needs ip, lr and the flags, which are in use"
                )
            return Patch("\n".join([*new_sp_in_ip(node, instruction, self._core), "bl restart"]))
        source = node.before.registers[_source(instruction)]
        if node.literal is not None or (source and source.kind is Kind.CONSTANT and source.proven):
            return None

        def listing(scratch: Scratch) -> str:
            new, bound = scratch.names
            lines = new_sp_into(node, instruction, NUMBERS[new], self._core)
            for limit, branch in ((self.stack.start, "blo"), (self.stack.end, "bhi")):
                lines += [self._core.load_constant(bound, limit), f"cmp {new}, {bound}", f"{branch} violation_stack"]
            return "\n".join([*lines, f"mov sp, {new}"])

        return Patch(listing, scratch=2, sets_flags=True, moves_sp=True)

    def _entry_sp(self, node: Node, register: str, minus: int, pushed: int = 0) -> list[str]:
        """Returns the lines that put the entry sp, less `minus`, in the register: from sp, or else from the record."""
        if (now := depth(node.before)) is not None:
            return self._core.add_constant(register, "sp", now + pushed - minus)
        record = self._shadow.access("ldr", register, register, pushed)
        return [*record, *self._core.add_constant(register, register, -minus)]

    def resize_frame(self, node: Node, instruction: Instruction, least: int) -> Patch:
        """Keeps the new sp between the stack's start and the frame's fixed part, and records the entry sp.

        sub sp, sp, r0      →    sub r2, sp, r0
                                 ldr r1, =STACK_START
                                 cmp r2, r1
                                 blo violation_stack
                                 add r1, sp, #DEPTH - LEAST
                                 cmp r2, r1
                                 bhi violation_stack
                                 mov sp, r2
                                 add r1, r1, #LEAST
                                 sub r2, sp, #DISTANCE
                                 str r1, [r2]
                                 mov r2, sp
        """
        core, shadow, access = self._core, self._shadow, instruction.access
        if node.before.switched:
            reason = "start-up code builds a list on the stack, as the crt0 of rdimon.specs does"
            raise only_cfi_possible(node.address, reason)
        new_sp_into(node, instruction, 0, core)  # refuses now what the listing could not express
        pushed = -access.writeback if core.checks and access and access.store else 0

        def listing(scratch: Scratch) -> str:
            entry, new = (*scratch.names, NAMES[instruction.m])[:2]
            if pushed:  # with no unprivileged store, it goes first: the guard has room for it
                lines = [render(instruction), f"mov {new}, sp"]
            else:
                lines = [*_transfers(instruction, store=False), *new_sp_into(node, instruction, NUMBERS[new], core)]
            lines += [core.load_constant(entry, self.stack.start), f"cmp {new}, {entry}", "blo violation_stack"]
            lines += [*self._entry_sp(node, entry, least, pushed), f"cmp {new}, {entry}", "bhi violation_stack"]
            lines += [f"mov sp, {new}", *core.add_constant(entry, entry, least)]
            lines += shadow.check_task_limit(new, scratch.names[-1])
            lines += [*shadow.access("str", entry, new, 0), f"mov {new}, sp"]
            return "\n".join(lines if pushed else lines + _transfers(instruction, store=True))

        reuses_source = is_move(instruction) and (instruction.m in LOW or not core.is_armv6m)
        needed = 3 if shadow.task_limit_scratch > 1 else 1 if reuses_source else 2
        return Patch(listing, needed, sets_flags=True, moves_sp=True)

    def restore_frame(self, node: Node) -> Patch:
        """Takes sp from the record, and not from the frame pointer.

        mov sp, r7      →    sub r1, sp, #DISTANCE
                             ldr r1, [r1]
                             sub r1, r1, #DEPTH
                             mov sp, r1
        """

        def listing(scratch: Scratch) -> str:
            register = scratch.names[0]
            return "\n".join([*self._entry_sp(node, register, depth(node.after) or 0), f"mov sp, {register}"])

        return Patch(listing, scratch=1, sets_flags=self._core.is_armv6m, moves_sp=True)

    def add_to_sp(self, amount: int) -> Patch:
        """Replaces `mov sp, r7` in a fixed frame with `add sp, #AMOUNT`."""
        return Patch("\n".join(self._core.add_constant("sp", "sp", amount)))

    def record_entry_sp(self, depth: int) -> Patch:
        def entry_sp(scratch: Scratch) -> list[str]:
            return self._core.add_constant(scratch.names[0], "sp", depth + scratch.sp_shift)

        return self._shadow.write_slot(0, entry_sp)


def _keeps_mode(node: Node, register: int, predecessors: dict[Node, list[Node]]) -> bool:
    """Returns whether the value for CONTROL is a constant without the two mode bits, or changes only others."""
    if (value := node.before.constant(register)) is not None:
        return not value & 3
    source = predecessors[node][0].instruction if len(predecessors[node]) == 1 else None
    if source is None or source.d != register:
        return False
    return source.name in ("bic", "and") or (source.name == "orr" and source.imm is not None and not source.imm & 3)


def _write_control(source: str, core: Core, scratch: Scratch) -> str:
    value, mask = scratch.names[0], scratch.names[-1]
    if core.is_armv6m:
        return f"mov {value}, {source}\nmovs {mask}, #3\nbics {value}, {value}, {mask}\nmsr control, {value}"
    return f"bic {value}, {source}, #3\nmsr control, {value}"


def restrict_mode_changes(function: Function, core: Core) -> None:
    """Keeps firmware with no kernel privileged and on the main stack.

    msr control, r0      →    bic r1, r0, #3
                              msr control, r1
    """
    for node in function.nodes:
        special = node.instruction.operands.get("k") if node.instruction and node.instruction.name == "msr" else None
        if special == PSP:
            reason = "the firmware uses the process stack, and no exception return goes there"
            raise only_cfi_possible(node.address, reason)
        if special == CONTROL and node.instruction:
            if not _keeps_mode(node, node.instruction.n, function.predecessors()):
                raise only_cfi_possible(node.address, "the firmware may drop its privilege or leave the main stack")
            listing = partial(_write_control, NAMES[node.instruction.n], core)
            node.replace(Patch(listing, scratch=2 if core.is_armv6m else 1, sets_flags=core.is_armv6m))
