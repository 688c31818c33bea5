"""Gives each load and store the extension's tag, and changes no bit that the program looks at.

    ldr  w0, [x1, #8]     →     bfxil x16, x1, #0, #48        x16 keeps the tag in its top bits
                                ldr   w0, [x16, #8]

The copy serves later accesses too. Where a register's top bits no longer matter, `movk` tags it in place.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from casehard.isa.a64 import encode
from casehard.isa.a64.decode import decode
from casehard.isa.a64.operation import NONE, SP, Access, Form, bit
from casehard.passes.sfi.registers import SPARE_ORDER, Emitter
from casehard.rewriter.a64.assembly import Word
from casehard.runtime.sfi import conventions, facts


@dataclass(frozen=True, slots=True)
class Needs:
    """What the code from one instruction on needs of the registers, as masks."""

    live: int
    whole: int  # their top bits matter
    wanted: int  # a later access has them as its base


class NoRegisterError(Exception):
    """Every register is in use, and none can be spilled here."""


def _both_drift(known: facts.Facts, access: Access) -> bool:
    """Whether both base and index may be far from good.

    An access bounds a long index by its base, or its base by a short index. Here it would bound neither.
    """
    is_long = facts.index_fact(known, access) > facts.SHORT_INDEX
    return is_long and access.base != SP and known[access.base] > facts.ACCESSED


class AccessGuard:
    """Emits one load or store with its guard.

    Afterwards, `guarded_base` is the base that needed a guard, and `lacked_register` says that no prepared register was
    free. Loops learn from both.
    """

    def __init__(self, emitter: Emitter, word: Word, needs: Needs, stepping: set[int]) -> None:
        self._emitter, self._known, self._word, self._needs = emitter, emitter.known, word, needs
        self._operation, self._stepping = decode(word.word), stepping
        self._spilled: int | None = None
        self.guarded_base, self.lacked_register = NONE, False

    def emit(self, access: Access) -> None:
        """Emits the access: as it is if it is known to be confined, and otherwise through a tagged register."""
        known = self._known.facts
        if facts.is_confined(known, access) and not _both_drift(known, access):
            self._emitter.emit(self._word)
        elif access.index == NONE:
            self._with_offset(access)
        elif facts.index_fact(known, access) >> 6 == facts.SMALL >> 6:
            self._emit_as(encode.with_base(self._word.word, self._tagged(access.base)))
        elif facts.fact_of(known, access.base) >> 6 == facts.SMALL >> 6 and not access.shift:
            self._emit_as(encode.with_index(self._word.word, self._tagged(access.index), access.base))
        else:
            self._with_sum(access)
        if self._spilled is not None:
            self._emitter.emit(encode.reload(self._spilled))

    def _emit_as(self, word: int | None) -> None:
        assert word is not None
        self._emitter.emit(replace(self._word, word=word))

    def _scratch(self) -> int:
        """A free register. If there is none, one is spilled, and `emit` reloads it."""
        register = self._emitter.scratch(self._needs.live, self._needs.wanted)
        if register is None:
            if self._operation.access and self._operation.access.form is Form.EXCLUSIVE:
                raise NoRegisterError
            used = self._operation.reads | self._operation.writes
            self._spilled = register = next(other for other in SPARE_ORDER if not used & bit(other))
            self._emitter.emit(encode.spill(register))
        return register

    def _prepared(self) -> int | None:
        """A free register that has the tag in its top bits already, and holds no tagged copy that is still wanted."""
        known, needs = self._known, self._needs
        order = (conventions.TAGGED, *SPARE_ORDER)
        ready = (r for r in order if known.facts[r] == facts.TAGGED and not needs.live & bit(r))
        return next((r for r in ready if not known.served_by(r) & needs.wanted), None)

    def _tagged(self, base: int) -> int:
        """A register that holds the base's address with the tag."""
        emitter, known, needs = self._emitter, self._known, self._needs
        holder, offset = known.tagged.get(base, (NONE, 1))
        if not offset and known.facts[holder] >= facts.NEAR and holder != base:
            return holder
        self.guarded_base, ready = base, self._prepared()
        relatives = sum(bit(register) for register in known.relatives(base) if register != base)
        if not needs.whole & bit(base) and (ready is None or not relatives & needs.wanted):
            emitter.tag_in_place(base)
            known.adopt(base, base)
            return base
        self.lacked_register = ready is None
        holder = self._scratch() if ready is None else ready
        emitter.make_tagged_copy(base, holder)
        return holder

    def _with_offset(self, access: Access) -> None:
        """Emits an access with a constant offset, through its base's tagged copy."""
        known, operation = self._known, self._operation
        holder, offset = known.tagged.get(access.base, (NONE, 0))
        is_usable = holder != NONE and known.facts[holder] >= facts.NEAR and not self._word.relocations
        if not is_usable or encode.at_offset(operation, access, holder, offset + access.offset) is None:
            holder, offset = self._tagged(access.base), 0
        is_step = access.step is not None and not offset
        steps_too = is_step and holder in self._stepping and not operation.writes & bit(holder)
        if holder == access.base or steps_too or not (offset or access.writes_back):
            self._emit_as(encode.with_base(operation.word, holder))
        else:
            self._emit_as(encode.at_offset(operation, access, holder, offset + access.offset))
        if holder != access.base and access.step is not None:
            self._emitter.emit(encode.add(access.base, access.base, access.step))
            self.guarded_base = access.base
            if steps_too:
                known.tagged[access.base] = holder, 0
        elif holder != access.base and access.writes_back:
            self._emitter.emit(encode.add_register(access.base, access.base, access.step_register))

    def _with_sum(self, access: Access) -> None:
        """Emits an access with a long index: adds the address up, and tags the sum."""
        loaded = self._operation.writes.bit_length() - 1
        address = loaded if 0 <= loaded < SP else self._scratch()
        self._emitter.emit(encode.add_register(address, access.base, access.index, access.extension, access.shift))
        self._emitter.tag_in_place(address)
        self._emit_as(encode.at_offset(self._operation, access, address, 0))
