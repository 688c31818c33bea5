"""Follows masked code as the core would, and works out the mask that each edge arrives with."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv import ecr
from casehard.isa.riscv.items import parse
from casehard.isa.riscv.machine import MEPC, MTVEC, written_csr
from casehard.isa.riscv.registers import CALLEE_SAVED, GP, RA, SP, TP, ZERO
from casehard.model.ranges import Range
from casehard.runtime import masking
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.masked.code import MaskedCode, decoded
from casehard.verify.masked.state import (
    CSRS,
    EMB,
    EME,
    EMR,
    EMT,
    LINK,
    RETURN_MASK,
    ROW,
    TRAP_FRAME,
    WORD,
    Kind,
    State,
    constant,
)
from casehard.verify.released import accepted_template

_KEPT_BY_CALLS = CALLEE_SAVED | 1 << ZERO | 1 << SP | 1 << GP | 1 << TP
_MASK_SLOT = -4  # in the shadow, from the entry sp


@cache
def _words(listing: str) -> list[int]:
    return [int.from_bytes(item.code, "little") for item in parse(listing, ecr.CORE) if isinstance(item, Instruction)]


@dataclass
class Found:
    """What all walks share."""

    context: Context
    code: MaskedCode
    pending: list[int] = field(default_factory=list)  # functions to walk
    entries: set[int] = field(default_factory=set)  # those that a pointer may call
    lookups: set[int] = field(default_factory=set)  # the routines that find them
    resumed: dict[int, int] = field(default_factory=dict)  # where longjmp may go, and from where
    trap_entries: set[int] = field(default_factory=set)
    tables_read: set[Range] = field(default_factory=set)
    leaves: dict[int, int | None] = field(default_factory=dict)  # see Walk._written_by_leaf

    @cached_property
    def sequences(self) -> dict[str, str]:
        """The assembly that must start and end a trap. Raises NotAcceptedError unless its templates have rows."""
        manifest, keys = self.context.manifest, (masking.ENTER, masking.LEAVE)
        templates = {key: accepted_template(manifest, key, f"sequence {key}", {}) for key in keys}
        return {key: masking.sequence(key, manifest.memory.shadow_distance, templates[key]) for key in keys}


class Walk:
    """The walk of one function, with all that it jumps to."""

    def __init__(self, found: Found, entry: int, state: State, is_boot: bool = False, probes: bool = False) -> None:
        self._found, self._code, self._context, self._image = found, found.code, found.context, found.context.image
        self._is_boot, self._probes = is_boot, probes
        self._distance = distance = found.context.manifest.memory.shadow_distance
        self._slot, self._leave = distance + _MASK_SLOT, found.sequences[masking.LEAVE]
        self._trap_frame = range(distance - masking.FRAME, distance + _MASK_SLOT, 4)
        self._states, self._pending = {entry: state}, {entry: None}
        self.written: int | None = 0  # the registers, unless it calls or saves a mask

    def run(self) -> Walk:
        while self._pending and not (self._probes and self.written is None):
            del self._pending[start := next(iter(self._pending))]
            self._run_from(start)
        return self

    def _go(self, source: int, target: int, mask: int, state: State) -> None:
        if self._code.arrive(source, target, mask):
            known = self._states.get(target)
            joined = known.join(state) if known else state.copy()
            if joined != known:
                self._states[target], self._pending[target] = joined, None

    def _matches(self, address: int, listing: str) -> bool:
        """Returns whether a listing stands at the address, and if so takes its words for code."""
        wanted, mask = _words(listing), self._code.masks[address]
        if list(islice(self._code.words(address, mask), len(wanted))) != wanted:
            return False
        self._take(address, len(wanted))
        return True

    def _take(self, address: int, count: int) -> None:
        mask = self._code.masks[address]
        for following in range(address + 4, address + 4 * count, 4):
            self._code.arrive(following - 4, following, mask := ecr.next_mask(mask))

    def _run_from(self, start: int) -> None:
        address, state = start, self._states[start].copy()
        while instruction := decoded(word := self._code.word_at(address)):
            if word == _words(self._leave)[0] and self._matches(address, self._leave):
                self._leave_trap(address, state)
                return
            if instruction.name in ("ecr.lw", "lw") and self._through_table(start, address, instruction, state):
                return
            if not self._step(address, instruction, state):
                return
            mask = ecr.next_mask(self._code.masks[address])
            if address + 4 in self._states:
                self._go(address, address + 4, mask, state)
                return
            if not self._code.arrive(start, address + 4, mask):
                return
            address += 4

    def _step(self, address: int, instruction: Instruction, state: State) -> bool:
        """Returns whether control may go on to the next instruction."""
        flow = instruction.flow
        if self.written is not None:
            self.written = None if instruction.name == "ecr.sw" else self.written | instruction.writes
        if flow in (Flow.NEXT, Flow.SYSTEM_CALL, Flow.TRAP):
            self._check_state_change(address, instruction, state)
            state.step(instruction, address, self._image)
            return True
        if instruction.name == "mret":
            self._start_function(address, state)
            return False
        base = state.number(instruction.n) if instruction.name == "jalr" else address
        mask, is_call = state.number(EMB), instruction.d > ZERO
        if instruction.name == "jalr" and state.registers.get(EMB) == RETURN_MASK and not is_call:
            self._require_way_back(address, state, instruction.n if not instruction.imm else ZERO)
        elif instruction.name == "jalr" and state.registers.get(instruction.n) == LINK:
            self._context.report(rules.RETURN_MASK, address, "emb may not hold the caller's mask at this return")
        elif base is None or mask is None or instruction.imm is None or instruction.d > RA:
            self._context.report(rules.WRONG_MASK, address, "this transfer's target, or the mask in emb, is not known")
        elif is_call:
            self._call(address, base + instruction.imm & WORD, mask, state)
            return True
        else:
            self._go(address, base + instruction.imm & WORD, mask, state)
        return flow is Flow.BRANCH

    def _check_state_change(self, address: int, instruction: Instruction, state: State) -> None:
        sets_emt = instruction.name.startswith("ecr.") and instruction.operands.get("e") == ecr.EMT
        if (sets_emt or written_csr(instruction) == MTVEC) and not self._is_boot:
            self._context.report(rules.TRAP_MASK, address, "mtvec or emt changes after boot")
        if instruction.name == "ecr.sw" and state.slot_of(instruction) != self._slot:
            self._context.report(rules.RETURN_MASK, address, "a mask is stored outside the function's own slot")

    def _require_way_back(self, address: int, state: State, link: int) -> None:
        """Checks that the register `link` holds the return address, and that sp is the caller's."""
        if state.registers.get(link) != LINK or state.on_stack(SP) != 0:
            message = "the return mask goes with an address or a stack that may not be the caller's"
            self._context.report(rules.RETURN_MASK, address, message)

    def _start_function(self, source: int, state: State) -> None:
        entry, mask = state.number(CSRS[MEPC]), state.number(EME)
        if entry is None or mask is None or state.number(EMB) != mask:
            self._context.report(rules.TRAP_MASK, source, "mepc, or its mask in eme and emb, is not known at this mret")
        elif self._code.arrive(source, entry, mask):
            self._require_way_back(source, state, RA if state.registers.get(EMR) == RETURN_MASK else ZERO)
            self._found.pending.append(entry)

    def _written_by_leaf(self, entry: int) -> int | None:
        """Returns the registers that a function changes, or None if it calls or saves a mask."""
        if entry not in self._found.leaves and not self._probes:
            state = State.at_entry(self._code.masks[entry])
            self._found.leaves[entry] = Walk(self._found, entry, state, probes=True).run().written
        return self._found.leaves.get(entry)

    def _call(self, address: int, callee: int, mask: int, state: State) -> None:
        self.written, sp, kept = None, state.on_stack(SP), _KEPT_BY_CALLS
        self._context.facts.return_sites.add(address + 4)
        if self._is_boot:
            self._note_trap_entry(address, state)
        is_code = self._code.arrive(address, callee, mask)
        if is_code:
            self._found.pending.append(callee)
        shares_slot = sp is not None and sp > _MASK_SLOT and self._slot in state.slots
        links = any(value == LINK and not kept >> n & 1 and n != RA for n, value in state.registers.items())
        written = self._written_by_leaf(callee) if is_code and (links or shares_slot) else None
        if written is not None:
            kept |= WORD & ~written & ~(1 << RA)
        elif shares_slot:
            del state.slots[self._slot]
        state.registers = {number: value for number, value in state.registers.items() if kept >> number & 1}
        if sp is not None:
            on_stack = ((at - self._distance if at in self._trap_frame else at, at) for at in state.slots)
            state.slots = {at: state.slots[at] for offset, at in on_stack if at == self._slot or offset >= sp}

    def _note_trap_entry(self, address: int, state: State) -> None:
        vector, mask = state.number(CSRS[MTVEC]), state.number(EMT)
        if vector is None or mask is None:
            self._context.report(rules.TRAP_MASK, address, "the firmware starts before mtvec and emt are set")
        elif self._code.arrive(address, vector, mask):
            self._found.trap_entries.add(vector)

    def enter_trap(self) -> Walk:
        """Makes this the walk of a trap handler, which must start by saving the mask registers."""
        ((entry, state),) = self._states.items()
        if decoded(self._code.word_at(entry)):  # firmware without handlers stops at once
            self._pending.clear()
            if self._matches(entry, enter := self._found.sequences[masking.ENTER]):
                state.slots = dict.fromkeys(self._trap_frame, TRAP_FRAME)
                last = entry + 4 * len(_words(enter)) - 4
                self._go(last, last + 4, ecr.next_mask(self._code.masks.get(last, 0)), state)
            else:
                self._context.report(rules.TRAP_MASK, entry, "the trap entry does not save the mask registers")
        return self

    def _leave_trap(self, address: int, state: State) -> None:
        self.written = None
        is_whole = all(state.slots.get(offset) == TRAP_FRAME for offset in self._trap_frame)
        if not is_whole or state.on_stack(SP) != 0:
            self._context.report(
                rules.TRAP_MASK, address, "the masks are restored from what may not be the trap's frame"
            )

    def _rows(self, address: int, table: Range) -> list[tuple[int, int]]:
        if len(self._image.read(table.start, table.size)) < table.size:
            self._context.report(rules.WRONG_MASK, address, "the table of this jump runs past the image")
            return []
        rows = range(table.start, table.end, ROW)
        return [(self._image.number(row) or 0, self._image.number(row + 4) or 0) for row in rows]

    def _through_table(self, start: int, address: int, first: Instruction, state: State) -> bool:
        """Follows two loads and a jump that take an address and its mask from one row. Returns whether it did."""
        row = state.registers.get(first.n)
        if row is None or row.kind not in (Kind.ROW, Kind.PLACE):
            return False
        _, second, jump = map(decoded, islice(self._code.words(address, self._code.masks[address]), 3))
        if not second or not jump or (jump.name, jump.d, jump.imm) != ("jalr", ZERO, 0):
            return False
        of_mask, of_target = (first, second) if first.name == "ecr.lw" else (second, first)
        if (of_mask.name, of_mask.operands.get("e"), of_target.name, of_target.d) != ("ecr.lw", ecr.EMB, "lw", jump.n):
            return False
        table = Range(0, ROW * row.rows).shifted(row.number + (first.imm or 0) - 4 & WORD)
        if first is of_target and (of_mask.n, of_mask.imm) == (jump.n, -4) and jump.n > SP:
            self._take(address, 3)
            self._to_entries(start, address, table, state)
        elif (
            first is of_mask
            and (of_target.n, of_target.imm) == (first.n, (first.imm or 0) - 4)
            and jump.n not in (ZERO, SP)
        ):
            self._take(address, 3)
            state.set(jump.n, None)
            self._to_rows(address, table, state, resumes=jump.n == RA and state.on_stack(SP) is None)
        else:
            return False
        return True

    def _to_entries(self, start: int, address: int, table: Range, state: State) -> None:
        """Follows a call through a pointer to each function that the lookup table lists."""
        self.written = None
        self._found.lookups.add(start)
        self._require_way_back(address, state, RA if state.registers.get(EMR) == RETURN_MASK else ZERO)
        if table not in self._found.tables_read:
            self._found.tables_read.add(table)
            for _, entry in self._rows(address, table):
                if entry and self._code.arrive(address, entry, self._image.number(entry - 4 & WORD) or 0):
                    self._found.entries.add(entry)
                    self._found.pending.append(entry)

    def _to_rows(self, address: int, table: Range, state: State, resumes: bool) -> None:
        """Follows a jump to each row of a table: the cases of a switch or, if it `resumes`, the setjmp sites."""
        self.written = None if resumes or self.written is None else WORD
        for target, mask in dict.fromkeys(self._rows(address, table)):
            if resumes and self._code.arrive(address, target, mask):
                self._found.resumed[target] = address
            elif not resumes:
                self._context.facts.table_targets.add(target)
                state.set(EMB, constant(mask))
                self._go(address, target, mask, state)
