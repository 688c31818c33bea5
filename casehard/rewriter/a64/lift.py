"""Lifts a relocatable object to a program."""

from __future__ import annotations

from casehard.image import aarch64_relocations as kinds
from casehard.image import eh_frame
from casehard.image.elf import STB_LOCAL, STT_FUNC, STT_GNU_IFUNC
from casehard.image.objects import ObjectFile, Place
from casehard.isa.a64.encode import NOP
from casehard.isa.instruction import Flow
from casehard.rewriter.a64 import kernel_tables, survey
from casehard.rewriter.a64.program import Function, Node, Program
from casehard.rewriter.a64.switches import CaseFinder, Switch, switch_at

_NEVER_RETURN = ("abort", "exit", "_exit", "__stack_chk_fail", "__assert_fail", "__assert_func", "panic")
_GOES_ON = (Flow.NEXT, Flow.BRANCH, Flow.CALL, Flow.INDIRECT_CALL)
_REBUILD = "ask for an object that a compiler has built with its default code model"


def _check_relocations(program: Program) -> None:
    file = program.file
    for index, section in enumerate(file.sections):
        for entry in () if survey.is_debug_information(section) else section.relocations:
            place, name = Place(index, entry.offset), file.symbols[entry.symbol].name or "a section"
            node = program.node_holding(place)
            if entry.type in kinds.THREAD_LOCAL:
                raise program.refusal(
                    place, f"{name} is thread-local", "ask its maker for an object without thread-local variables"
                )
            if file.symbols[entry.symbol].type == STT_GNU_IFUNC:
                reason = f"{name} is an indirect function, whose resolver the host would run"
                raise program.refusal(place, reason, "ask its maker for an object without ifunc and target_clones")
            if not kinds.is_known(entry.type):
                raise program.refusal(place, f"the relocation of type {entry.type}, to {name}, is unknown", _REBUILD)
            if entry.type in kinds.IN_DATA:
                fits = entry.offset + kinds.IN_DATA[entry.type] <= len(section.data)
            else:
                is_alone = node is not None and not node.is_data and node.place == place and len(node.relocations) == 1
                fits = is_alone and node is not None and kinds.suits(entry.type, node.operation.word)
            if not fits:
                raise program.refusal(place, f"the relocation of type {entry.type}, to {name}, does not fit", _REBUILD)


def _link(program: Program, node: Node, ends: set[Place]) -> None:
    """Fills in where control goes from the node. `ends` are those of declared functions."""
    operation, behind = node.operation, node.place.plus(4)
    if operation.flow in (Flow.CALL, Flow.JUMP, Flow.BRANCH):
        place = survey.branch_target(program.file, node)
        target = program.nodes.get(place) if place else None
        if place is None:
            node.imported = program.file.symbols[node.relocations[0].symbol].name
        elif target and not target.is_data and operation.flow is Flow.CALL:
            node.callee = target.function
        elif target and not target.is_data:
            node.targets = [target]
        elif operation.flow is Flow.CALL or place.offset != program.file.sections[place.section].size:
            raise program.refusal(node.place, f"it goes to {program.file.describe(place)}, where no code is", _REBUILD)
    node.may_leave = operation.flow is Flow.INDIRECT_JUMP and not operation.is_return
    following = program.nodes.get(behind)
    never_returns = node.is_call and (behind in ends or node.imported in _NEVER_RETURN)
    stops = never_returns or (operation.word == NOP and behind in ends)
    if operation.flow in _GOES_ON and following and not following.is_data and not stops:
        node.next = following


def _follow_pointers(program: Program, switches: dict[Place, Switch]) -> None:
    """Sorts the pointers into code: those to functions, to the cases of computed jumps, and the rest."""
    labels: dict[Function, dict[Place, bool]] = {}
    for source, target, kind in survey.pointers(program):
        node = program.nodes.get(target)
        if source in switches:
            continue
        if node and not node.is_data and target == node.function.start:
            node.function.is_address_taken = True
        elif kind in kinds.RELATIVE and node and not node.is_data:
            reason = "a table holds distances into a function, and is not one that casehard knows"
            raise program.refusal(source, reason, "ask its maker for an object compiled with -fno-jump-tables")
        elif node and not node.is_data and any(other.may_leave for other in node.function.nodes):
            taken = labels.setdefault(node.function, {})
            taken[target] = taken.get(target, False) or source in program.nodes
        else:
            program.loose_pointers.append(target)
    by_function: dict[Function, list[Switch]] = {function: [] for function in labels}
    for switch in switches.values():
        by_function.setdefault(switch.jump.function, []).append(switch)
    finder = CaseFinder(program)
    for function, found in by_function.items():
        finder.connect(function, found, labels.get(function, {}))


def _add_entries(program: Program, entries: set[str]) -> None:
    """Gives a call entry and a jump entry to each function that other code may enter."""
    file = program.file
    named = (s for s in file.symbols if s.binding != STB_LOCAL or (s.type == STT_FUNC and s.name in entries))
    offered = {Place(symbol.section, symbol.value) for symbol in named}
    called = {node.callee for node in program.nodes.values()}
    for function in program.functions:
        is_entered = function.is_address_taken or function in called or function.start in offered
        if is_entered and not function.nodes[0].is_data:
            function.jump_entry = Node(function.start, function, next=function.nodes[0])
            function.call_entry = Node(function.start, function, next=function.jump_entry)
    for node in program.nodes.values():
        node.targets = [_through_jump_entry(node, target) for target in node.targets]
        node.next = node.next and _through_jump_entry(node, node.next)


def _through_jump_entry(source: Node, target: Node) -> Node:
    function = target.function
    return (
        function.jump_entry
        if function.jump_entry and function is not source.function and target is function.nodes[0]
        else target
    )


def lift(file: ObjectFile, entries: set[str] | None = None) -> Program:
    """Returns the object's program. `entries` are static functions that something outside may call."""
    program = Program(file, rigid=set(kernel_tables.rigid_places(file)))
    survey.read_words(program)
    _check_relocations(program)
    for index, section in enumerate(file.sections):
        if section.name == eh_frame.SECTION:
            program.unwinding[index] = eh_frame.read_descriptions(file, index)
    code = [node for node in program.nodes.values() if not node.is_data]
    switches = {node.place: switch for node in code if (switch := switch_at(program, node))}
    declared = survey.declared_extents(program)
    survey.split_into_functions(program, declared, {switch.base for switch in switches.values()})
    ends = {start.plus(size) for start, size in declared.items() if size}
    for node in code:
        _link(program, node, ends)
    _follow_pointers(program, switches)
    _add_entries(program, entries or set())
    return program
