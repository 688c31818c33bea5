"""Finds the functions that never return. Their summaries in the manifest say so, and the verifier checks that."""

from __future__ import annotations

from casehard.rewriter.graphs import with_callers
from casehard.rewriter.program import Function, Program, Role


def _may_return(function: Function) -> bool:
    by_mret = (node.instruction and node.instruction.name == "mret" for node in function.nodes)
    return function.stays or any(function.with_role(Role.RETURN, Role.INDIRECT_TAIL_CALL)) or any(by_mret)


def drop_traps_behind_calls(program: Program) -> None:
    """Leaves out the trap behind each call that never returns.

    This needs the shadow stack, which takes over `longjmp`.
    """
    functions = program.functions.items()
    tail_calls = {at: {node.callee for node in function.with_role(Role.TAIL_CALL)} for at, function in functions}
    returning = with_callers((at for at, function in functions if _may_return(function)), tail_calls)
    for address, function in functions:
        function.never_returns = address not in returning
    for function in program.moved_functions():
        for node in function.with_role(Role.CALL):
            node.is_final = (
                node.next is None and node.callee is not None and node.callee not in returning and not node.return_label
            )
