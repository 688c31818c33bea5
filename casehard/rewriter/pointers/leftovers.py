"""Code that nothing refers to, and that is in the image for a reason other than a pointer.

Any other function that nothing refers to keeps its label: the linker may have kept it for a pointer that is hidden.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from casehard.isa.instruction import Flow
from casehard.rewriter.program import CALLS, Function, Program, Role


def _runs_on(function: Function) -> Iterator[tuple[int, int]]:
    """Yields the address of each instruction that goes on to the next one, and the address of that."""
    for node in function.nodes:
        found = node.instruction
        if found and found.flow in (Flow.NEXT, Flow.BRANCH) and found.name not in ("isb", "dsb") and node.next:
            yield node.address, node.address + found.size


def leftovers(program: Program) -> Iterator[Function]:
    """Yields each `b .` behind a call that never returns, and each spare entry of a routine in Thumb assembly.

    Such an entry runs on into another function, or jumps into its middle, so a linker cannot drop it by itself.
    """
    functions = program.functions.values()
    unused = [f for f in functions if f.address_taken and not f.referenced and not f.may_have_hidden_pointer]
    ends = (node for function in functions for node in function.with_role(*CALLS) if node.next is None)
    behind_calls = {node.address + node.instruction.size for node in ends if node.instruction}
    leading_to = defaultdict[int, set[int]](set)
    for function in functions if unused and program.code_bit else ():  # on RISC-V, compiled code shares millicode so
        for address, following in _runs_on(function):
            leading_to[following].add(address)
    for function in unused:
        own = {node.address for node in function.nodes if node.role is not Role.TAIL_CALL}
        spins = function.address in behind_calls and own == {function.address} and function.nodes[0].role is Role.JUMP
        joins = any(not leading_to[at] <= own for at in own - {function.address})
        falls = program.code_bit and any(at in program.functions for _, at in _runs_on(function))
        if spins or ((joins or falls) and not any(function.with_role(*CALLS))):
            yield function
