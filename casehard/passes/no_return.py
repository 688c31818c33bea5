"""Finds the functions that never return. The manifest promises that, and the verifier holds them to it."""

from __future__ import annotations

from casehard.rewriter.program import Function, Program, Role


def _may_return(function: Function) -> bool:
    by_mret = (node.instruction and node.instruction.name == "mret" for node in function.nodes)
    return function.stays or any(function.with_role(Role.RETURN, Role.INDIRECT_TAIL_CALL)) or any(by_mret)


def drop_traps_behind_calls(program: Program) -> None:
    """A call to one then needs no trap behind it. This needs the shadow stack, which takes over `longjmp`."""
    staying_away = {address for address, function in program.functions.items() if not _may_return(function)}
    tails = {at: {node.callee for node in program.functions[at].with_role(Role.TAIL_CALL)} for at in staying_away}
    while returning := {address for address in staying_away if not tails[address] <= staying_away}:
        staying_away -= returning
    for address in staying_away:
        program.functions[address].never_returns = True
    for function in program.moved_functions():
        for node in function.with_role(Role.CALL):
            node.is_final = node.next is None and node.callee in staying_away and not node.return_label
