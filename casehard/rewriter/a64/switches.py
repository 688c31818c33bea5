"""Finds the cases of computed jumps. GCC and clang both add a table's entry to an address that `adr` takes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from casehard.image import aarch64_relocations as kinds
from casehard.image.objects import Place
from casehard.isa.a64.encode import NOP
from casehard.isa.a64.operation import NONE, Value, bit, field
from casehard.isa.instruction import Flow
from casehard.rewriter.a64.program import Function, Node, Program, Table, predecessors

_MOST_BEFORE_JUMP = 32
_TAKES_ADDRESS = (kinds.ADD_ABS_LO12_NC, kinds.ADR_PREL_LO21, 264)  # the last is `movk` with :abs_g0_nc:


@dataclass(frozen=True)
class Switch:
    base: Place
    load: Node
    jump: Node
    shift: int
    is_signed: bool


def _jump_behind(program: Program, addition: Node) -> Node | None:
    result = addition.operation.result
    for count in range(1, _MOST_BEFORE_JUMP):
        node = program.nodes.get(addition.place.plus(4 * count))
        if node is None or node.operation.flow is not Flow.NEXT or node.operation.changes & bit(result):
            is_jump = node and node.operation.flow is Flow.INDIRECT_JUMP and node.operation.first == result
            return node if is_jump else None
    return None


def switch_at(program: Program, taking: Node) -> Switch | None:
    """Returns the switch whose base this `adr` takes. GCC has the load before it, and clang behind it."""
    base = taking.own_target if taking.operation.is_adr else None
    for load_at, add_at in ((-4, 4), (4, 8)) if base else ():
        load, addition = (program.nodes.get(taking.place.plus(distance)) for distance in (load_at, add_at))
        if not (base and load and addition and (access := load.operation.access)):
            continue
        sum_, word = addition.operation, addition.operation.word
        is_sum = sum_.value is Value.SUM and sum_.first == taking.operation.result
        is_entry = access.index != NONE and load.operation.writes == bit(field(word, 16, 5))
        if is_sum and is_entry and (jump := _jump_behind(program, addition)):
            is_signed = bool(load.operation.word >> 23 & 1 or word & 0x20_8000 == 0x20_8000)
            return Switch(base, load, jump, sum_.amount, is_signed)
    return None


class CaseFinder:
    def __init__(self, program: Program) -> None:
        file = self._file = program.file
        loaded = (entry for section in file.sections if section.is_loaded for entry in section.relocations)
        self._mentioned = sorted(set(filter(None, map(file.target_of, loaded))))

    def _address_in(self, node: Node) -> Place | None:
        is_taken = node.relocations and node.relocations[0].type in _TAKES_ADDRESS
        return self._file.target_of(node.relocations[0]) if is_taken else None

    def _tables_of(self, switch: Switch, before: dict[Node, list[Node]]) -> set[Place]:
        """Returns the tables that the switch may load from.

        Where the load's base cannot be followed, that is any address that the function takes.
        """
        assert switch.load.operation.access
        found, pending = set[Place](), [(switch.load, switch.load.operation.access.base)]
        seen = set(pending)
        while pending:
            later, wanted = pending.pop()
            for node in before[later]:
                operation, register = node.operation, wanted
                if operation.changes & bit(register):
                    if table := self._address_in(node):
                        found.add(table)
                        continue
                    if operation.value is not Value.OFFSET or operation.amount:
                        return set(filter(None, map(self._address_in, switch.load.function.nodes)))
                    register = operation.first
                if (node, register) not in seen:
                    seen.add((node, register))
                    pending.append((node, register))
        return found

    def _cases(self, switch: Switch, table: Place) -> Iterator[Node]:
        """Yields a table's cases, up to the next thing that is mentioned or an entry that leaves the function."""
        assert switch.load.operation.access
        data, size = self._file.sections[table.section].data, switch.load.operation.access.size
        following = self._mentioned[bisect_right(self._mentioned, table) :][:1]
        end = following[0].offset if following and following[0].section == table.section else len(data)
        for offset in range(max(table.offset, 0), min(end, len(data)) - size + 1, size):
            entry = int.from_bytes(data[offset : offset + size], "little", signed=switch.is_signed)
            if not (case := switch.jump.function.node_at(switch.base.plus(entry << switch.shift))):
                return
            yield case

    def _add_cases(self, function: Function, switches: list[Switch]) -> None:
        """Adds cases until there are no more: one may hold another switch, whose table was chosen earlier."""
        nodes, grows = [*function.nodes, *(table.hub for table in function.tables)], True
        while grows:
            before, grows = predecessors(nodes), False
            for switch in switches:
                hub, tables = switch.jump.targets[0], sorted(self._tables_of(switch, before))
                cases = dict.fromkeys([*hub.targets, *(c for table in tables for c in self._cases(switch, table))])
                grows |= len(cases) > len(hub.targets)
                hub.targets = list(cases)

    def connect(self, function: Function, switches: list[Switch], labels: dict[Place, bool]) -> None:
        """Gives each of the function's computed jumps its table and cases.

        `labels` are the function's other addresses that are taken, each with whether code takes it.
        """
        jumps = [node for node in function.nodes if node.may_leave]
        groups: dict[tuple[Place, ...], list[Node]] = {}
        for switch in switches:
            groups.setdefault((switch.base,), []).append(switch.jump)
        if labels:
            groups = {(*labels, *(switch.base for switch in switches)): jumps}
        for taken, users in groups.items():
            table = Table(Node(function.start, function), list(taken))
            function.tables.append(table)
            for jump in users:
                jump.table, jump.targets = table, [table.hub]
        for switch in switches:
            switch.jump.may_leave = False
        if labels:  # code may compute with an address that it takes
            cases = function.nodes if any(labels.values()) else map(function.node_at, labels)
            function.tables[0].hub.targets = [case for case in cases if case and not case.is_data]
        self._add_cases(function, switches)
        if switches:
            _add_unreached_code(function)


def _add_unreached_code(function: Function) -> None:
    """Makes a case of all code that nothing leads to, as it may be one that was missed."""
    inside = {*function.nodes, *(table.hub for table in function.tables)}
    led_to = {function.nodes[0]} | {after for node in inside if node.operation.word != NOP for after in node.successors}
    led_to |= {after for table in function.tables for after in table.hub.targets}
    for node in function.nodes:
        is_padding = node.operation.word == NOP or node.operation.flow is Flow.TRAP or node.operation.unfit
        if node in led_to and node.next:
            led_to.add(node.next)
        elif node not in led_to and not (is_padding or node.is_data):
            for table in function.tables:
                table.hub.targets.append(node)
