"""A RISC-V kernel's own changes of sp, and its return to another context.

lw sp, 0(t0)      →    jal t0, trap_stack       where calls follow: the handler gets the main stack instead

lw sp, 0(t1)      →    jal t0, drop_stack       where only loads follow: sp is not trusted until `switch`
lw ra, 4(sp)           lw  sp, 0(t1)
mret                   lw  ra, 4(sp)
                       j   switch
"""

from __future__ import annotations

from dataclasses import dataclass

from casehard.isa.riscv.machine import MSCRATCH, written_csr
from casehard.isa.riscv.registers import NAMES, SP, T0, T1, T2
from casehard.model.errors import AUDIT_INSTEAD, RefusalError, only_cfi_possible
from casehard.model.ranges import align_up
from casehard.passes.riscv.shadow_stack import Shadow, privileged
from casehard.rewriter.graphs import with_callers
from casehard.rewriter.liveness import postpone
from casehard.rewriter.program import ALL_CALLS, Function, Node, Patch, Role, StackChange
from casehard.rewriter.values import Kind, number_of

_USED = (T0, T1, T2, 28)  # by the two routines
_LOADED_LAST = range(27, 32)  # s11, and t3 to t6


def _is_switch(node: Node) -> bool:
    return node.stack_change is StackChange.SWITCH


def _region(switch: Node) -> list[Node]:
    """Returns the nodes that run on the new stack, up to and with the next changes of it."""
    found, pending = dict[Node, None](), [switch]
    while pending:
        later = [node for node in pending.pop().successors if node not in found]
        found |= dict.fromkeys(later)
        pending += (node for node in later if not _is_switch(node))
    return list(found)


def _stores_on_stack(node: Node) -> bool:
    access = node.access
    return access is not None and access.store and access.base == SP


def _load_last(switch: Node) -> None:
    """Postpones the loads of the last registers past any stores, whose checks cannot spill on an untrusted stack."""
    line, node = list[Node](), switch.next
    while node and node.role is Role.PLAIN and not node.writes >> SP & 1 and node not in line:
        line.append(node)
        node = node.next
    if node is None or _is_switch(node) or not any(other.access and other.access.store for other in line):
        return
    for position, load in enumerate(line):
        found, later = load.instruction, line[position + 1 :]
        is_restored = found is not None and found.name in ("lw", "ld") and found.n == SP and found.d in _LOADED_LAST
        if found and is_restored and not any((n.reads | n.writes) & load.writes for n in later):
            postpone(load, later, before=node, patch=Patch(f"{found.name} {NAMES[found.d]}, {found.imm}(sp)"))


@dataclass(frozen=True)
class Switches:
    """Patches the functions that go on in another context."""

    shadow: Shadow
    mscratch: int  # where the firmware's lies

    def _spills(self, node: Node) -> tuple[list[int], int]:
        """Returns the live registers that the routines need, and the room that they take on the stack."""
        live = [register for register in _USED if (node.live_in | node.live_out) >> register & 1]
        return live, align_up(len(live) * self.shadow.width, 16)

    def _spill(self, node: Node) -> list[str]:
        live, room = self._spills(node)
        stores = [f"sx {NAMES[register]}, {slot * self.shadow.width}(sp)" for slot, register in enumerate(live)]
        return [f"addi sp, sp, {-room}", *stores] if live else []

    def _reload(self, node: Node, base: int) -> list[str]:
        slots = sorted(enumerate(self._spills(node)[0]), key=lambda entry: entry[1] == base)
        return [f"lx {NAMES[register]}, {slot * self.shadow.width}({NAMES[base]})" for slot, register in slots]

    def _write_mscratch(self, node: Node, old_sp: str) -> list[str]:
        """Returns the lines that store what an exchange with sp leaves in mscratch. Its address is in t0."""
        instruction = node.instruction
        if instruction is None or not instruction.name.startswith("csrr"):
            return []
        writes = written_csr(instruction) is not None
        is_exchange = instruction.name == "csrrw" and instruction.n not in _USED
        if instruction.operands["c"] != MSCRATCH or (writes and not is_exchange):
            raise only_cfi_possible(node.address, "sp comes from a CSR in an unusual way")
        room = self._spills(node)[1]
        value = f"addi t2, {old_sp}, {room}" if instruction.n == SP else f"mv t2, {NAMES[instruction.n]}"
        return [value, *privileged("sx t2, 0(t0)", "t3", self.shadow.confined)] if writes else []

    def _to_trap_stack(self, switch: Node, region: list[Node]) -> None:
        """Gives a handler the main stack, in place of the one that it loads to make calls on."""
        frames = self.shadow.frames
        for node in (node for node in region if not _is_switch(node)):
            access = node.access
            slot = number_of(frames.address_of(access, node.before), Kind.STACK) if access else None
            is_above_sp = slot is not None and slot >= 0
            if node.role is Role.RESUME or is_above_sp or (node.role is Role.BRANCH and node.reads >> SP & 1):
                reason = "a handler uses its new sp as more than an empty stack"
                raise only_cfi_possible(node.address, reason)
        lines = [*self._spill(switch), "jal t0, trap_stack"]
        if exchange := self._write_mscratch(switch, "t1"):
            lines += [f"li t0, {self.mscratch}", *exchange]
        switch.replace(Patch("\n".join([*lines, *self._reload(switch, T1)])))

    def _drop(self, switch: Node, routine: str) -> None:
        """Calls the routine that stops trusting sp, before the kernel loads another task's."""
        lines, room = [*self._spill(switch), f"jal t0, {routine}"], self._spills(switch)[1]
        if switch.instruction and switch.instruction.name.startswith("csrr"):
            lines += [f"li t0, {self.mscratch}", "lx t1, 0(t0)", *self._write_mscratch(switch, "sp")]
            switch.replace(Patch("\n".join([*lines, "mv t2, sp", "mv sp, t1", *self._reload(switch, T2)])))
        else:
            lines += self._reload(switch, SP)
            switch.insert_before(Patch("\n".join([*lines, f"addi sp, sp, {room}"] if room else lines)))

    def _restore_context(self, function: Function, switches: list[Node], regions: dict[Node, list[Node]]) -> None:
        """Patches the `switches` whose regions only load registers, and end in the return."""
        inside = {node for switch in switches for node in regions[switch]}
        predecessors = function.predecessors()
        for node, sources in predecessors.items():
            if node in inside and any(source not in inside and source not in switches for source in sources):
                reason = "a path that has loaded a new sp joins one that has not"
                raise only_cfi_possible(node.address, reason)
        for switch in (switch for switch in switches if switch not in inside):
            self._drop(switch, "drop_stack" if function.is_handler else "leave_main")
        for switch in switches:
            if all(len(predecessors[node]) == 1 for node in regions[switch]):
                _load_last(switch)
        for node in (*switches, *inside):
            node.stack_change = None

    def follow(self, function: Function) -> None:
        """Patches each load of sp and each return to another context, as at the top of this file."""
        resumes = list(function.with_role(Role.RESUME))
        if not resumes:
            return
        for node in (node for node in resumes if not node.before.switched):
            reason = "an mret goes to an address that cannot be told, or with sp unbalanced"
            raise only_cfi_possible(node.address, reason)
        regions = {node: _region(node) for node in function.nodes if _is_switch(node)}
        working = {
            s for s, region in regions.items() if any(n.role in ALL_CALLS or _stores_on_stack(n) for n in region)
        }
        loading = {s for s, region in regions.items() if s not in working and any(n in resumes for n in region)}
        loading = with_callers(loading, {s: region for s, region in regions.items() if s not in working})
        for switch in (switch for switch in regions if switch not in loading):
            if not function.is_handler and any(node in resumes for node in regions[switch]):
                raise RefusalError(switch.address, "the firmware works on a stack that it has loaded", AUDIT_INSTEAD)
            if function.is_handler and switch not in working and any(map(_is_switch, regions[switch])):
                switch.replace(Patch(""))  # only a step towards the next
            elif function.is_handler:
                self._to_trap_stack(switch, regions[switch])
        self._restore_context(function, [switch for switch in regions if switch in loading], regions)
        for node, _, access in function.stores() if not function.is_handler else ():
            if not access.floating and access.registers[0] == SP:
                reason = "a function saves its own context, and switches to another"
                raise RefusalError(node.address, reason, AUDIT_INSTEAD)
        for node in resumes:
            by_jump = node.instruction is not None and node.instruction.name == "jalr"
            node.replace(Patch(f"csrw mepc, {NAMES[node.register]}\nj start" if by_jump else "j switch"))
