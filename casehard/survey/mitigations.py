"""Signs of the protections that compilers add."""

from __future__ import annotations

from typing import TYPE_CHECKING

from casehard.model.assessment import Mitigation, Presence
from casehard.model.options import CORTEX_M
from casehard.survey.subject import Subject

if TYPE_CHECKING:
    from casehard.rewriter.program import Program

CANARY, BTI, PAC = "stack-canary", "bti", "pac"
_CANARY_SYMBOLS = ("__stack_chk_fail", "__stack_chk_guard", "__stack_chk_fail_local")
_CANARY_MESSAGES = (b"tack smashing detected", b"stack-protector: ")
_THUMB_PACBTI = "aff30d80"
_ENCODINGS = {
    ("aarch64", BTI): ("5f2403d5", "9f2403d5", "df2403d5"),  # bti c, j and jc
    ("aarch64", PAC): ("3f2303d5", "7f2303d5", "1f2303d5", "5f2303d5", "fe03c1da", "fe07c1da"),  # those that sign lr
    ("armv8m", BTI): ("aff30f80", _THUMB_PACBTI),
    ("armv8m", PAC): ("aff31d80", _THUMB_PACBTI),
}


def _calls_failure_routine(program: Program) -> bool:
    routines = {symbol.value & ~1 for symbol in program.image.symbols if symbol.name in _CANARY_SYMBOLS}
    others = (function for function in program.all_functions() if function.address not in routines)
    return any(node.callee in routines for function in others for node in function.nodes)


def _canary(subject: Subject) -> Mitigation:
    image = subject.image
    symbol = next((symbol.name for symbol in image.symbols if symbol.name in _CANARY_SYMBOLS), None)
    has_message = any(next(image.occurrences(message), None) is not None for message in _CANARY_MESSAGES)
    lifted = subject.arch in CORTEX_M and subject.program is not None
    if lifted and subject.program and (symbol or not subject.has_symbols):
        from casehard.survey.canaries import functions_with_canaries

        functions = subject.program.functions.values()
        if count := functions_with_canaries(subject.program):
            return Mitigation(CANARY, Presence.PRESENT, f"{count} of {len(functions)} functions check a canary")
        if symbol and not _calls_failure_routine(subject.program):
            return Mitigation(CANARY, Presence.ABSENT, f"no function calls {_CANARY_SYMBOLS[0]}")
    if symbol or has_message:
        return Mitigation(CANARY, Presence.PRESENT, f"{symbol or 'the message of a failed check'} is linked in")
    if lifted:
        return Mitigation(CANARY, Presence.ABSENT, "no function checks a canary")
    owners = [owner for _, owner in subject.functions.pieces() if not owner.name.startswith("__casehard")]
    if subject.has_symbols and any(owner.has_own_name for owner in owners):
        return Mitigation(CANARY, Presence.ABSENT, f"there is no {_CANARY_SYMBOLS[0]}")
    return Mitigation(CANARY, Presence.NOT_ANALYSED, "there are no symbols and no lift")


def _branch_protection(subject: Subject, name: str) -> Mitigation:
    """Looks for the instructions of BTI or PAC."""
    image = subject.image
    arch = "armv8m" if subject.arch == "armv7m" and image.arch is None and not subject.options.arch else subject.arch
    alignment = 4 if arch == "aarch64" else 2
    patterns = map(bytes.fromhex, _ENCODINGS.get((arch, name), ()))
    count = sum(address % alignment == 0 for pattern in patterns for address in image.occurrences(pattern))
    declared = "declares it" if name in image.branch_protection else "does not declare it"
    if count:
        return Mitigation(name, Presence.PRESENT, f"{count} instructions; the file {declared}")
    if (subject.arch, name) in _ENCODINGS:
        return Mitigation(name, Presence.ABSENT, f"no instruction; the file {declared}")
    return Mitigation(name, Presence.NOT_AVAILABLE, f"{subject.arch} has none")


def mitigations(subject: Subject) -> tuple[Mitigation, ...]:
    """Returns whether the image has stack canaries, BTI and PAC, each with the signs of it."""
    return _canary(subject), _branch_protection(subject, BTI), _branch_protection(subject, PAC)
