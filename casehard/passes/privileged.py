"""Finds the functions that stay privileged, takes their labels away, and has their entries check the arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from casehard.model.errors import InputError, RefusalError
from casehard.model.options import CFI, STORE_HARDENING, Options
from casehard.model.privileged import ROUTINE, PrivilegedCode
from casehard.model.ranges import Range
from casehard.model.spelling import hint
from casehard.rewriter.program import Function, Program


def _require_names(wanted: PrivilegedCode, names: Sequence[str], trusted: Sequence[str]) -> None:
    for pattern in wanted.functions:
        if not any(PrivilegedCode(functions=[pattern]).covers(name) for name in names):
            raise InputError(f"trusted.privileged: {pattern!r} is no function of the image{hint(pattern, names)}")
    for argument in wanted.arguments:
        if argument.entry not in trusted or not any(fnmatchcase(argument.entry, entry) for entry in wanted.entries):
            raise InputError(
                f"trusted.arguments: {argument.entry!r} is not both in trusted.privileged and in trusted.entries"
            )


def mark_privileged(program: Program, options: Options) -> None:
    wanted = options.privileged
    if not wanted.functions and not wanted.arguments:
        return
    if not {STORE_HARDENING, CFI} <= set(options.passes):
        raise InputError(f"trusted.privileged needs the passes {STORE_HARDENING} and {CFI}")
    for window in wanted.opened:
        if any(map(window.overlaps, [*program.image.executable, *options.spare_flash])):
            raise InputError(f"trusted.arguments: within = {window} would let any caller change code")
    names = {function: program.name_of(at) for at, function in program.functions.items() if not function.stays}
    trusted = {function: name for function, name in names.items() if wanted.covers(name)}
    _require_names(wanted, list(names.values()), list(trusted.values()))
    for function, name in trusted.items():
        if function.address_taken and function.referenced and function.address + program.code_bit in program.mentioned:
            reason = f"a pointer may lead to the trusted function {name}, which must have no label"
            raise RefusalError(function.address, reason, "remove it from trusted.privileged")
        function.trusted_as, function.address_taken = name, False
    for caller in (function for function in program.all_functions() if function not in trusted):
        for node in caller.nodes:
            callee = trusted.get(program.functions[node.callee]) if node.callee is not None else None
            if callee and not wanted.is_entry(callee):
                reason = f"untrusted code calls the trusted function {callee}, which is no entry"
                refusal = RefusalError(
                    node.address, reason, f'add "{callee}" to trusted.entries, or its caller to trusted.privileged'
                )
                if not program.disable_if_unused(caller, refusal):
                    raise refusal
                break


def argument_checks(
    program: Program, wanted: PrivilegedCode, windows: Sequence[Range], call: Callable[[str], str], uses: int
) -> dict[str, dict[str, int]]:
    """The routines that the entries now start by calling, each with its parameters. A call changes `uses`."""
    routines: dict[str, dict[str, int]] = {}
    for function in program.functions.values():
        for argument in wanted.arguments_of(function.trusted_as or ""):
            _require_checkable(program, function, max(argument.pointer, argument.size_from or 0), uses)
            routines[name := f"{ROUTINE}{len(routines)}"] = argument.parameters(windows)
            function.preamble.append(call(name))
    return routines


def _require_checkable(program: Program, entry: Function, argument: int, uses: int) -> None:
    if argument >= program.convention.arguments.bit_count():
        reason = (
            f"argument {argument} of {entry.trusted_as} is passed on the stack, where it could change after a check"
        )
        raise RefusalError(
            entry.address, reason, "remove that argument from trusted.arguments, or the function from trusted.entries"
        )
    if entry.nodes[0].live_in & uses:
        reason = f"a caller of {entry.trusted_as} keeps a value in a register that the check of its arguments needs"
        raise RefusalError(entry.address, reason, "add that caller to trusted.privileged, and make it the entry")
