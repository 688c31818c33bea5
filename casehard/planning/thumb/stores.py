"""What a Cortex-M's stores to fixed addresses show, and which of them could only end in a violation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from casehard.isa.instruction import Access
from casehard.isa.thumb import system
from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.part import Part
from casehard.model.ranges import Range, covered, merged
from casehard.model.settings import INLINE_CHECKS, ONLY_CFI
from casehard.planning.closed_stores import NULL_REACH, closed_store, flash_write
from casehard.rewriter.program import Function, Node, Program
from casehard.rewriter.thumb.transfer import address_of
from casehard.rewriter.values import Kind, number_of

# Each with an address or number that shows its meaning: the key of the STM32 and its relatives, and the SAM D's
# command to write a page, with that controller.
_FLASH_KEYS = {0x4567_0123: 0x4567_0123, 0xA504: 0x4100_4000}
_NVMC_CONFIG = 0x4001_E504  # of an nRF51 or nRF52


def fixed_span(node: Node, access: Access) -> Range | None:
    """Returns the bytes that an access reaches, if its address is a constant."""
    start = number_of(address_of(access, node.before), Kind.CONSTANT)
    return None if start is None else Range(start, start + access.size)


def fixed_stores(function: Function) -> Iterator[tuple[Node, Access, Range]]:
    """Yields each store to a constant address, with the bytes that it writes."""
    for node, _, access in function.stores():
        if (span := fixed_span(node, access)) is not None:
            yield node, access, span


def fixed_addresses(program: Program) -> set[int]:
    """Returns the constant addresses that the firmware stores to."""
    return {span.start for function in program.all_functions() for _, _, span in fixed_stores(function)}


def likely_address(node: Node, access: Access) -> int | None:
    """Returns the fixed address of an access, or the one from which its index counts."""
    address = address_of(access, node.before)
    hint = number_of(address, Kind.NEAR)
    return number_of(address, Kind.CONSTANT) if hint is None else hint + access.offset


def unwritten(program: Program, registers: Sequence[Range]) -> list[Range]:
    """Returns those of the registers that no store is seen to reach, at their own address or by a bit-band alias."""
    stores = (store for function in program.all_functions() for store in function.stores()) if registers else ()
    reached = {likely_address(node, access) or 0 for node, _, access in stores}
    return [span for span in registers if not any(at in span or at in system.bit_band_alias(span) for at in reached)]


def writes_mpu(node: Node, access: Access) -> bool:
    """Returns whether a store goes to the MPU's registers."""
    return (likely_address(node, access) or 0) in system.MPU_SETTINGS


def mpu_taken(address: int) -> RefusalError:
    """Returns the refusal for firmware whose MPU settings would replace ours."""
    remedy = "harden it with --isolation checks"
    return RefusalError(address, "the firmware sets up the MPU itself", remedy, INLINE_CHECKS)


def owns_mpu(program: Program) -> bool:
    """Returns whether code that can run stores to the MPU's registers."""
    confined = (function for function in program.all_functions() if function.referenced and not function.trusted_as)
    return any(writes_mpu(node, access) for function in confined for node, _, access in function.stores())


def _flash_unlocks(program: Program, function: Function) -> Iterator[Node]:
    """Yields the nodes that unlock a flash controller which takes its data by stores to the flash itself."""
    keys = {key for key, beside in _FLASH_KEYS.items() if {key, beside} <= program.used_by_code}
    for node in function.nodes if keys else ():
        if any(number_of(value, Kind.CONSTANT) in keys for value in node.after.registers):
            yield node
    for node, access, span in fixed_stores(function):
        if span.start == _NVMC_CONFIG and number_of(node.before.registers[access.registers[0]], Kind.CONSTANT) != 0:
            yield node


def refuse_unlocking_flash(program: Program, function: Function, memory: MemoryMap, writable: Sequence[Range]) -> None:
    """Refuses a function that prepares to program the flash, unless some of the flash is writable."""
    has_data_pages = any(covered(span, memory.flash) for span in writable)
    if not has_data_pages and (node := next(_flash_unlocks(program, function), None)):
        raise flash_write(node.address, "the firmware unlocks its flash, to program it")


def refuse_fixed(node: Node, span: Range, program: Program, memory: MemoryMap) -> None:
    """Refuses a store to a fixed address that will not be writable, as it would always end in a violation."""
    where = f"{span.start:#010x}"
    if span.overlaps(system.MPU_SETTINGS):
        raise mpu_taken(node.address)
    if span.start in system.PRIVATE_BUS:
        reason = f"the firmware writes the protected system register {where}"
        raise RefusalError(
            node.address, reason, "leave out this function, if you trust it, or the pass store-hardening"
        )
    if NULL_REACH <= span.start < 0xFFFF_0000:
        raise closed_store(node, span, program, memory)


def refuse_closed_stores(program: Program, function: Function, memory: MemoryMap, writable: Sequence[Range]) -> None:
    """Refuses a function that is seen to store where the MPU would stop it. VTOR gets a check of its own."""
    refuse_unlocking_flash(program, function, memory, writable)
    opened = merged([*system.OPEN_REGISTERS, *writable])
    for node, _, span in fixed_stores(function):
        if span.start != system.VTOR and not any(window.covers(span) for window in opened):
            refuse_fixed(node, span, program, memory)


def refuse_starting_cores(program: Program, part: Part) -> None:
    """Refuses firmware that starts another core: both would share one shadow stack, and the dispatcher's records."""
    for function in (function for function in program.all_functions() if function.referenced and part.core_start):
        for node, _, span in fixed_stores(function):
            if any(span.start in registers for registers in part.core_start):
                reason = f"the firmware writes {span.start:#010x}, through which it starts another core of {part.name}"
                remedy = "the shadow stack and the stack's guard serve one core, so keep only the pass cfi"
                raise RefusalError(node.address, reason, remedy, ONLY_CFI)
