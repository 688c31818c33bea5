"""Walks all that can run in a confined object, and judges each instruction by what is known of the registers."""

from __future__ import annotations

import heapq
import struct
from collections.abc import Iterable

from casehard.image import aarch64_relocations as kinds
from casehard.image.elf import SHN_UNDEF, STB_GLOBAL, STB_LOCAL
from casehard.image.objects import ObjectFile, Relocation
from casehard.isa.a64 import encode
from casehard.isa.a64.decode import decode
from casehard.isa.a64.operation import LINK, NONE, SP, Operation, bit, field
from casehard.isa.instruction import Flow
from casehard.model.findings import Rule
from casehard.runtime.sfi import conventions, facts, guards
from casehard.runtime.sfi.facts import Facts
from casehard.verify import rules

_MOST_TABLE_BITS = 18


class Walk:
    """The walk of one object. Offsets count from the code section's start, and `own` has the tagged sections."""

    def __init__(self, file: ObjectFile, text: int, own: Iterable[int], tag: int) -> None:
        self._file, self._own, self._tag = file, set(own), tag
        data = file.sections[text].data
        self.words: tuple[int, ...] = struct.unpack_from(f"<{len(data) // 4}I", data)
        self._relocations: dict[int, list[Relocation]] = {}
        for entry in file.sections[text].relocations:
            for offset in range(entry.offset & ~3, entry.offset + kinds.IN_DATA.get(entry.type, 4), 4):
                self._relocations.setdefault(offset, []).append(entry)
        self._known: dict[int, Facts] = {}
        self._pending: list[int] = []
        self.broken: dict[int, tuple[Rule, str]] = {}
        self.tables: set[tuple[int, int]] = set()  # of jumps: each one's start and end
        self.return_sites: set[int] = set()
        self.walked: set[int] = set()

    def run(self, entries: Iterable[int]) -> None:
        for entry in entries:
            self._go(entry, entry, facts.at_entry())
        while self._pending:
            offset = heapq.heappop(self._pending)
            self.walked.add(offset)
            self._step(offset, list(self._known[offset]))

    def _report(self, offset: int, rule: Rule, message: str) -> None:
        self.broken.setdefault(offset, (rule, message))

    def _go(self, source: int, target: int, known: Facts) -> None:
        if target % 4 or not 0 <= target < 4 * len(self.words):
            self._report(source, rules.UNCONFINED_TRANSFER, "control leaves the extension's code")
            return
        old = self._known.get(target)
        new = known if old is None else facts.joined(old, known)
        if new != old:
            self._known[target] = new
            heapq.heappush(self._pending, target)

    def _matches(self, offset: int, sequence: list[int], known: Facts, scratch: int | None = None) -> bool:
        """Returns whether the sequence stands here. If so, its failure is followed, and `known` loses `scratch`."""
        offsets = range(offset, offset + 4 * len(sequence), 4)
        tests = [at for at in offsets if guards.is_test(self._word(at))]
        found = [encode.if_not_zero(self._word(at) & 31) if at in tests else self._word(at) for at in offsets]
        if found != sequence or any(map(self._relocations.get, offsets)):
            return False
        self.walked.update(offsets)
        if scratch is not None:
            known[scratch] = facts.UNKNOWN
        for at in tests:
            self._go(at, at + (decode(self._word(at)).distance or 0), list(known))
        return True

    def _word(self, offset: int) -> int:
        return self.words[offset // 4] if offset < 4 * len(self.words) else 0

    def _guard(self, offset: int, known: Facts) -> bool:
        """Steps over a whole guard, and returns whether one starts here."""
        word, scratch = self._word(offset), self._word(offset) & 31
        has_shadow = known[conventions.TO_SHADOW] == facts.SHADOW_OFFSET
        if word == guards.SAVE_RETURN and has_shadow and known[LINK] == facts.RETURN_ADDRESS:
            return self._matches(offset, [word], known) and self._go_on(offset, 1, known)
        value = field(self._word(offset + 4), 16, 5)
        if scratch >= LINK or value == scratch or value == 31:
            return False
        through_sp = field(word, 5, 5) == SP
        if through_sp and has_shadow and self._matches(offset, guards.check_return(scratch), known, scratch):
            known[LINK] = facts.RETURN_ADDRESS
            return self._go_on(offset, 3, known)
        if through_sp and self._matches(offset, guards.set_sp(value, scratch), known, scratch):
            return self._go_on(offset, 6, known)
        return False

    def _go_on(self, offset: int, count: int, known: Facts) -> bool:
        """Goes on behind a guard of `count` words, which has probed the stack."""
        known[SP] = min(known[SP], facts.PROBED)
        self._go(offset, offset + 4 * count, known)
        return True

    def _jump(self, offset: int, operation: Operation, known: Facts) -> bool:
        """Follows a checked jump through a table, and returns whether one starts here."""
        scratch, target = operation.result, field(self._word(offset + 4), 5, 5)
        bits = 63 - field(self._word(offset + 8), 10, 6)
        if scratch > LINK or target in (scratch, 31) or not 0 < bits <= _MOST_TABLE_BITS:
            return False
        if not self._matches(offset, [operation.word, *guards.jump(target, scratch, bits)], known, scratch):
            return False
        start = offset + (operation.distance or 0)
        self.tables.add((start, start + (4 << bits)))
        for case in range(start, start + (4 << bits), 4):
            self._go(offset, case, known)
        return True

    def _step(self, offset: int, known: Facts) -> None:
        operation, relocations = decode(self._word(offset)), self._relocations.get(offset, [])
        relocation = relocations[0] if relocations else None
        if operation.unfit:
            self._report(offset, rules.UNFIT_INSTRUCTION, f"it is {operation.unfit}")
        elif relocation and (
            relocations[1:] or relocation.offset != offset or not kinds.suits(relocation.type, operation.word)
        ):
            self._report(offset, rules.UNFIT_INSTRUCTION, "a relocation may turn it into another instruction")
        elif relocation and relocation.type in kinds.THROUGH_GOT:
            self._report(offset, rules.UNCONFINED_ACCESS, "it uses the host's global offset table")
        elif operation.flow is not Flow.NEXT:
            self._control_transfer(offset, operation, relocation, known)
        elif not (self._guard(offset, known) or (operation.is_adr and self._jump(offset, operation, known))):
            self._check_instruction(offset, operation, relocation, known)
            self._go(offset, offset + 4, known)

    def _check_instruction(
        self, offset: int, operation: Operation, relocation: Relocation | None, known: Facts
    ) -> None:
        access = operation.access
        if access and not facts.is_confined(known, access):
            self._report(offset, rules.UNCONFINED_ACCESS, "its address may have another tag than the extension's")
        if operation.literal and not self._is_own_literal(offset, operation, relocation):
            self._report(offset, rules.UNCONFINED_ACCESS, "it reads a literal outside the extension")
        facts.advance(known, operation, self._tag, relocation is not None)
        if operation.changes & bit(SP) and (relocation or not facts.steps_sp(operation)):
            self._report(offset, rules.LOOSE_STACK, "it sets sp with no check")
            known[SP] = 0
        elif known[SP] > facts.MOST_DRIFT:
            self._report(offset, rules.LOOSE_STACK, "sp may pass the red zone")
            known[SP] = 0
        if access and access.base == SP and access.step_register != NONE:
            self._report(offset, rules.LOOSE_STACK, "it adds a register to sp")

    def _is_own_literal(self, offset: int, operation: Operation, relocation: Relocation | None) -> bool:
        """Returns whether a literal lies in the extension. No tag is checked when one is loaded."""
        if relocation is None:
            return 0 <= offset + (operation.distance or 0) <= 4 * len(self.words) - operation.literal
        place = self._file.target_of(relocation)
        if not place or place.section not in self._own or self._file.symbols[relocation.symbol].binding != STB_LOCAL:
            return False
        return 0 <= place.offset <= self._file.sections[place.section].size - operation.literal

    def _check_conventions(self, offset: int, known: Facts, returns: bool) -> None:
        """Checks what other code relies on at a call or a return."""
        if known[SP] > facts.AT_REST:
            self._report(offset, rules.LOOSE_STACK, "sp may have drifted, and other code goes on from it")
        elif not facts.keeps_conventions(known):
            self._report(offset, rules.UNCONFINED_ACCESS, "x16 or x17 does not hold what other code relies on")
        elif returns and known[LINK] != facts.RETURN_ADDRESS:
            self._report(offset, rules.UNCONFINED_TRANSFER, "the return address may have been changed")

    def _control_transfer(self, offset: int, operation: Operation, relocation: Relocation | None, known: Facts) -> None:
        if relocation:
            symbol = self._file.symbols[relocation.symbol]
            wanted = Flow.JUMP, conventions.CALL_HOST, SHN_UNDEF, STB_GLOBAL, 0  # a weak branch may become a nop
            if (operation.flow, symbol.name, symbol.section, symbol.binding, relocation.addend) != wanted:
                self._report(offset, rules.UNCONFINED_TRANSFER, f"it goes to {symbol.name or 'a section'} unwrapped")
            self._check_conventions(offset, known, returns=True)
        elif operation.is_return and operation.first == LINK:
            self._check_conventions(offset, known, returns=True)
        elif operation.flow in (Flow.INDIRECT_JUMP, Flow.INDIRECT_CALL):
            self._report(offset, rules.UNCONFINED_TRANSFER, "its target is not checked")
        elif operation.flow is Flow.CALL:
            self._check_conventions(offset, known, returns=False)
            self._go(offset, offset + (operation.distance or 0), facts.at_entry())
        elif operation.distance is not None:
            self._go(offset, offset + operation.distance, known)
        if operation.flow is Flow.BRANCH:
            self._go(offset, offset + 4, known)
        elif operation.flow in (Flow.CALL, Flow.INDIRECT_CALL):
            self.return_sites.add(offset + 4)
            self._go(offset, offset + 4, facts.at_return_site())
