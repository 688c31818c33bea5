"""Finds code that must run from RAM because it makes flash unreadable. Its hardened copy would run from flash.

Most flash controllers only make a fetch wait. A SAM's EEFC shows other bytes in place of the code, as when the unique
identifier is read: "during the sequence, the software cannot run out of Flash" (SAM4CP data sheet, 22.4.3.9).
"""

from __future__ import annotations

from collections.abc import Iterator

from casehard.model.errors import AUDIT_INSTEAD, RefusalError
from casehard.rewriter.program import Function, Node, Program

_EEFC_KEY, _EEFC_COMMAND = 0x5A00_0000, 0x1F  # the fields of EEFC_FCR
_EEFC_ADDRESSES = (0x400E_0800, 0x400E_0A00, 0x400E_0C00)  # on the SAM3, SAM4, SAM G and SAM E70


def _forms_command(node: Node) -> bool:
    instruction = node.instruction
    if instruction is None:
        return False
    result = node.after.constant(instruction.d) if instruction.d >= 0 else None
    return any(number is not None and number & ~_EEFC_COMMAND == _EEFC_KEY for number in (instruction.imm, result))


def needs_to_run_from_ram(program: Program, function: Function) -> Iterator[RefusalError]:
    is_in_ram = program.image.initial_address(function.address) != function.address
    if not is_in_ram or not any(base + offset in program.used_by_code for base in _EEFC_ADDRESSES for offset in (0, 4)):
        return
    if command := next(filter(_forms_command, function.nodes), None):
        reason = "a function in RAM makes the flash unreadable; its hardened copy would run from that flash"
        yield RefusalError(command.address, reason, AUDIT_INSTEAD)
