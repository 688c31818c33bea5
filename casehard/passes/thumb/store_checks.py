"""Store hardening under `checks`: decides which stores need a range check, and which can share one.

It runs after the other passes, since their patches may spill a register that a proof would rest on.
"""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from casehard.isa.instruction import Access, Flow, bits
from casehard.isa.thumb import system
from casehard.isa.thumb.arithmetic import displacement
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import PC, SP
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range, common, covered, merged
from casehard.passes.thumb.protected_stores import check_indirect, set_vector_table
from casehard.passes.thumb.range_check import Check, Pointer, Site
from casehard.passes.thumb.store_hardening import in_own_frame
from casehard.planning.thumb.stores import fixed_span, refuse_fixed
from casehard.rewriter.program import Function, Node, Patch, Program, Role
from casehard.rewriter.thumb.transfer import address_of
from casehard.rewriter.values import Kind, on_stack

_EVERY_REGISTER = 0xFFFF & ~(1 << SP)
_KEEP_PROOFS = (Role.PLAIN, Role.BRANCH, Role.JUMP, Role.CONDITION)
_MAY_NOT_GO_ON = ("bkpt", "wfi", "wfe", "dsb")
_LONGEST_RUN, _WIDEST_GROUP, _FARTHEST = 64, 1024, 8192


class _Known(NamedTuple):
    """What the verifier is sure to know, beyond or short of what the lifter has proven."""

    doubted: int = 0  # registers that a patch has spilled
    checked: tuple[tuple[Pointer, tuple[Range, ...]], ...] = ()

    def join(self, other: _Known) -> _Known:
        theirs = dict(other.checked)
        both = ((pointer, tuple(common(spans, theirs.get(pointer, ())))) for pointer, spans in self.checked)
        return _Known(self.doubted | other.doubted, tuple(entry for entry in both if entry[1]))

    def spilling(self, registers: int) -> _Known:
        kept = tuple(entry for entry in self.checked if not entry[0].registers & registers)
        return _Known(self.doubted | registers & _EVERY_REGISTER, kept)

    def learning(self, pointer: Pointer, spans: list[Range]) -> _Known:
        checked = dict(self.checked)
        checked[pointer] = tuple(merged([*checked.get(pointer, ()), *spans]))
        return _Known(self.doubted, tuple(checked.items()))

    def after(self, node: Node) -> _Known:
        """Returns what is still known once the instruction has run."""
        moved, amount = _displaced(node)
        written, checked = node.writes & 0xFFFF & ~moved, []
        for pointer, spans in self.checked:
            if pointer.registers & written or (pointer.indexer >= 0 and moved >> pointer.indexer & 1):
                continue
            shifted = tuple(span.shifted(-amount if moved >> pointer.base & 1 else 0) for span in spans)
            if shifted and shifted[0].start > -_FARTHEST and shifted[-1].end < _FARTHEST:
                checked.append((pointer, shifted))
        doubted = self.doubted | written if node.reads & self.doubted else self.doubted & ~written
        return _Known(doubted & _EVERY_REGISTER, tuple(checked))


_NOTHING = _Known(_EVERY_REGISTER)


def _displaced(node: Node) -> tuple[int, int]:
    """Returns the register, as a mask, to which the instruction adds a constant, and that constant."""
    instruction = node.instruction
    if instruction and instruction.access and instruction.access.writeback:
        return 1 << instruction.access.base, instruction.access.writeback
    amount = displacement(instruction) if instruction and instruction.d == instruction.n else None
    return (1 << instruction.d, amount) if instruction and amount else (0, 0)


def _span(access: Access) -> Range:
    return Range(access.offset, access.offset + access.size)


def _store_of(node: Node) -> Access | None:
    access = node.access
    return access if access and access.store and node.replacement is None else None


def _loses_proofs(node: Node) -> bool:
    """Returns whether the verifier may forget checks here: at a call, or where a register may be spilled."""
    instruction = node.instruction
    if node.role not in _KEEP_PROOFS or node.replacement or node.suffix:
        return True
    if instruction is None:
        return False
    from_pc = instruction.reads >> PC & 1 and instruction.imm is None
    return bool(from_pc) or (node.role is Role.JUMP and instruction.access is not None)


class StoreChecker:
    def __init__(self, program: Program, memory: MemoryMap, windows: Sequence[Range], core: Core) -> None:
        """`windows` are the writable memory, with main RAM first."""
        self._program, self._memory, self._windows, self._core = program, memory, windows, core
        self._indexed = [*windows, *system.CHECKED_REGISTERS]
        self._open = merged([*windows, *system.OPEN_REGISTERS])
        self._plain = [window for window in windows if not window.overlaps(system.PRIVATE_BUS)]

    def refuse_closed_stores(self, function: Function) -> None:
        """Refuses the stores to fixed addresses that could only end in a violation."""
        check_indirect(self._program, function, self._memory, self._windows)
        for node, _, access in function.stores():
            if node.replacement or (span := fixed_span(node, access)) is None or covered(span, self._open):
                continue
            if self._memory.tasks and covered(span, merged([*self._open, *self._memory.tasks.stacks])):
                continue  # its check asks whose stack that is
            if span.start == system.VTOR:
                set_vector_table(self._program, function, node, access, self._core)
            else:
                refuse_fixed(node, span, self._program, self._memory)

    def check_stores(self, function: Function) -> int:
        """Puts a check before each store that needs one, and returns their number.

        A store that once needs a check keeps it, so the search ends.
        """
        nodes, checks = function.nodes, dict[Node, tuple[Site, Check]]()
        if not any(_store_of(node) for node in nodes):
            return 0
        order = {node: position for position, node in enumerate(nodes)}
        states, pending = {nodes[0]: _Known()}, [0]
        while pending:
            node = nodes[heappop(pending)]
            if pending and pending[0] == order[node]:
                continue
            known = _NOTHING if node.prefix else states[node]
            access = _store_of(node)
            if access and node not in checks and not self._is_harmless(node, access, known):
                checks[node] = self._check(node, access)
            if node in checks:
                site, check = checks[node]
                known = known.spilling(check.spilled).learning(site.pointer, list(site.spans))
            known = _NOTHING if _loses_proofs(node) else known.after(node)
            for successor in node.successors:
                old = states.get(successor)
                if (joined := known if old is None else old.join(known)) != old:
                    states[successor] = joined
                    heappush(pending, order[successor])
        for node, (_, check) in checks.items():
            node.insert_before(Patch(check.listing))
        return len(checks)

    def _is_harmless(self, node: Node, access: Access, known: _Known) -> bool:
        pointer, address = Pointer.of(access), address_of(access, node.before)
        if not pointer.registers & known.doubted:
            span = fixed_span(node, access)
            is_open = address and address.proven and span and covered(span, self._open)
            if is_open or in_own_frame(node, access, address):
                return True
        return covered(_span(access), dict(known.checked).get(pointer, ()))

    def _check(self, node: Node, access: Access) -> tuple[Site, Check]:
        pointer, fixed = Pointer.of(access), fixed_span(node, access)
        if fixed and covered(fixed, self._open) and not covered(fixed, self._indexed):
            values = {number: node.before.registers[number] for number in bits(pointer.registers)}
            site = Site(node, pointer, [], self._core)
            return site, site.check_equal({number: value.number for number, value in values.items() if value})
        if access.exclusive:
            site = Site(node, pointer, [_span(access)], self._core)
            return site, site.check_without_stores(self._plain)
        site = Site(node, pointer, self._group(node, access), self._core)
        return site, site.check(*self._likely_window(node, access))

    def _group(self, node: Node, access: Access) -> list[Range]:
        """Returns the offsets of the stores through this pointer that are sure to follow."""
        pointer, spans, distance = Pointer.of(access), [_span(access)], 0
        for _ in range(_LONGEST_RUN):
            moved, amount = _displaced(node)
            distance += amount if moved >> pointer.base & 1 else 0
            changed = node.writes & ~(moved & 1 << pointer.base) | (moved if pointer.indexer == pointer.base else 0)
            if node.next is None or changed & pointer.registers or _loses_proofs(node):
                break
            node = node.next
            found = node.instruction
            if node.edited or not found or found.flow is not Flow.NEXT or found.name in _MAY_NOT_GO_ON:
                break
            if (other := _store_of(node)) and Pointer.of(other) == pointer:
                span, fixed = _span(other).shifted(distance), fixed_span(node, other)
                if abs(span.start - access.offset) > _WIDEST_GROUP or (fixed and not covered(fixed, self._indexed)):
                    break
                spans.append(span)
        return merged(spans)

    def _likely_window(self, node: Node, access: Access) -> tuple[Range, int]:
        """Returns the window that the store probably hits, and where its likely part ends.

        A wrong guess costs only time.
        """
        address, stack = address_of(access, node.before), self._memory.stack
        hint = stack.start if on_stack(address) else None
        if address is not None and address.kind in (Kind.CONSTANT, Kind.NEAR):
            hint = address.number + access.offset if address.kind is Kind.NEAR else address.number
        window = next((window for window in self._indexed if hint is not None and hint in window), self._windows[0])
        return window, stack.end if window.covers(stack) else window.end
