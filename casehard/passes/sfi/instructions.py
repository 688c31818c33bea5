"""What stands for each instruction, and for each edge, in confined code."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from casehard.image import aarch64_relocations as kinds
from casehard.image.objects import Relocation
from casehard.isa.a64 import encode
from casehard.isa.a64.decode import RETAA, RETAB
from casehard.isa.a64.operation import LINK, SP, Value, bit
from casehard.isa.instruction import Flow
from casehard.passes.sfi.accesses import NoRegisterError
from casehard.passes.sfi.registers import SCRATCH_ORDER, SPARE_ORDER, Emitter
from casehard.passes.sfi.returns import ReturnPlan
from casehard.rewriter.a64.assembly import Word
from casehard.rewriter.a64.program import Node, Table
from casehard.rewriter.a64.relink import Relinker
from casehard.runtime.sfi import conventions, facts, guards
from casehard.runtime.sfi.conventions import CARRIER, SPARE, TAGGED, TO_SHADOW

THROUGH_POINTER = ("routine", "call")
GLOBAL_OFFSET_TABLE = "_GLOBAL_OFFSET_TABLE_"
AUTHENTICATED_RETURNS = {RETAA: encode.AUTIASP, RETAB: encode.AUTIBSP}
_CARRIED_AT = -64
_LARGEST_STEP = (facts.MOST_DRIFT - facts.AT_REST) * facts.DRIFT_UNIT


def import_label(name: str) -> Hashable:
    return "import", name


def table_bits(words: int) -> int:
    """The bits of an index into a table of this many words."""
    return max((words - 1).bit_length(), 1)


def _free(emitter: Emitter, taken: int) -> int:
    register = emitter.scratch(taken)
    if register is None:
        raise NoRegisterError
    return register


def _address(emitter: Emitter, register: int, to: Relocation) -> None:
    emitter.emit(Word(encode.adrp(register), relocations=(to._replace(type=kinds.ADR_PREL_PG_HI21),)))
    emitter.emit(Word(encode.add(register, register, 0), relocations=(to._replace(type=kinds.ADD_ABS_LO12_NC),)))


def without_got(emitter: Emitter, node: Node, relinker: Relinker) -> bool:
    """Emits an instruction that used the global offset table without it. Returns False for any other.

    The host's table is out of reach, and every symbol is now the object's own.
    """
    relocation, word = node.relocations[0], node.operation.word
    if relinker.file.symbols[relocation.symbol].name == GLOBAL_OFFSET_TABLE:
        return True
    if relocation.type == kinds.ADR_GOT_PAGE:
        emitter.emit(Word(word, relocations=(relocation._replace(type=kinds.ADR_PREL_PG_HI21),)))
    elif relocation.type == kinds.LD64_GOT_LO12_NC:
        addition = encode.add(word & 31, word >> 5 & 31, 0)
        emitter.emit(Word(addition, relocations=(relocation._replace(type=kinds.ADD_ABS_LO12_NC),)))
    elif relocation.type in kinds.THROUGH_GOT:
        _address(emitter, word & 31, relocation)
    return relocation.type in kinds.THROUGH_GOT


def move_sp(emitter: Emitter, word: Word, node: Node, live: int) -> None:
    """Emits a write to sp. A small constant step needs at most a probe, and any other value is checked."""
    operation = node.operation
    if facts.steps_sp(operation) and abs(operation.amount) <= _LARGEST_STEP and not word.relocations:
        if facts.drifted(emitter.known.facts[SP], operation.amount) > facts.MOST_DRIFT:
            emitter.emit(encode.PROBE)
        emitter.emit(word)
        return
    value = operation.first
    if operation.value is not Value.OFFSET or operation.amount or word.relocations or value >= LINK:
        value = _free(emitter, live)
        emitter.emit(Word(word.word & ~31 | value, relocations=word.relocations))
    scratch = _free(emitter, live | bit(value))
    emitter.guard(guards.set_sp(value, scratch), scratch, conventions.BAD_SP)
    emitter.probed()


def use_shadow(emitter: Emitter, live: int, checks: bool) -> None:
    """Saves the return address to the shadow stack or, with `checks`, compares it with the saved one."""
    spills = bool(live & bit(TO_SHADOW))
    if spills:
        emitter.emit(encode.spill(TO_SHADOW))
    emitter.reach_shadow()
    scratch = _free(emitter, live & ~bit(TO_SHADOW) if spills else live) if checks else None
    words = [guards.SAVE_RETURN] if scratch is None else guards.check_return(scratch)
    emitter.guard(words, scratch, conventions.BAD_RETURN)
    emitter.probed()
    if spills:
        emitter.emit(encode.reload(TO_SHADOW))


def carry(emitter: Emitter, live: int, arrives: bool) -> None:
    """Stores x16 and x17 below sp before a call, or loads them once it `arrives`, if they are live.

    The conventions need both registers, and clang's outlined fragments pass values in them.
    """
    if live & (bit(TAGGED) | bit(TO_SHADOW)):
        emitter.emit(encode.pair_at_sp(TAGGED, TO_SHADOW, _CARRIED_AT, loads=arrives))


def along_edge(emitter: Emitter, edge: tuple[Node, Node], plan: ReturnPlan, live: int) -> None:
    """Emits the code on one edge: the shadow stack's save or check, and what a jump entry expects."""
    if edge in plan.saves or edge in plan.checks:
        use_shadow(emitter, live, checks=edge in plan.checks)
    if edge[1] is edge[1].function.jump_entry:
        carry(emitter, 0 if edge[0] is edge[1].function.call_entry else live, arrives=False)
        emitter.keep_conventions()


def jump_into(emitter: Emitter, table: Table | Hashable, words: int, target: int, scratch: int) -> None:
    """Emits a jump to the address in `target`, if that lies in the table. Otherwise control falls through."""
    emitter.items.append(Word(encode.adr(scratch), table))
    emitter.guard(guards.jump(target, scratch, table_bits(words)), scratch)


def _hand_over(emitter: Emitter, node: Node, plan: ReturnPlan, live: int) -> None:
    """Emits a call, a tail call or a return."""
    operation = node.operation
    if operation.word in AUTHENTICATED_RETURNS:
        emitter.emit(AUTHENTICATED_RETURNS[operation.word])
    if operation.is_return and operation.first != LINK:
        emitter.emit(encode.move(LINK, operation.first))
    elif operation.distance is None and not operation.is_return:
        emitter.emit(encode.add(CARRIER, operation.first, 4))  # a pointer leads to a trap, with the way in behind it
        live = (live | bit(CARRIER)) & ~bit(SPARE)
    carry(emitter, live if operation.is_return or node.callee else 0, arrives=False)
    if node in plan.checked_exits:
        use_shadow(emitter, live & ~bit(TO_SHADOW), checks=True)
    emitter.keep_conventions()
    if operation.is_return:
        emitter.items.append(Word(encode.RET))
        return
    outside = import_label(node.imported) if node.imported else THROUGH_POINTER
    target = node.callee.call_entry if node.callee else outside
    emitter.items.append(Word(encode.BL if node.is_call else encode.B, target, origin=node.place))


def spilled_for(jumps: list[Node], live: Callable[[Node], int]) -> int | None:
    """The register to spill for a table's jumps, or None if each has a free one.

    Jumps through one table share its cases, which reload the register, so all spill it or none does.
    """
    if all(any(not live(jump) & bit(register) for register in SCRATCH_ORDER) for jump in jumps):
        return None
    return next(register for register in SPARE_ORDER if all(jump.operation.first != register for jump in jumps))


def transfer(emitter: Emitter, node: Node, plan: ReturnPlan, live: int, spilled: int | None) -> None:
    """Emits a call, a return, a tail call or a computed jump."""
    if node.table:
        if spilled is not None:
            emitter.emit(encode.spill(spilled))
        scratch = _free(emitter, live) if spilled is None else spilled
        jump_into(emitter, node.table, node.table.words, node.operation.first, scratch)
        missed = Emitter(emitter.known.copy(), emitter.tag)
        if node.may_leave:
            if spilled is not None:
                missed.emit(encode.reload(spilled))
            _hand_over(missed, node, plan, live)
        emitter.items += missed.items or [Word(encode.trap(conventions.BAD_JUMP))]
        return
    _hand_over(emitter, node, plan, live)
    if node.operation.flow is not Flow.JUMP:
        emitter.known.facts, emitter.known.tagged, emitter.known.copies = facts.at_return_site(), {}, {}
