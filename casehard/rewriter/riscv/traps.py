"""Finds the trap handlers, from the values that the firmware writes to mtvec."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.machine import MTVEC, written_csr
from casehard.isa.riscv.registers import RA
from casehard.model.errors import AUDIT_INSTEAD, RefusalError
from casehard.rewriter.lifting.explore import Explorer
from casehard.rewriter.lifting.walk import Body
from casehard.rewriter.program import Role

VECTORED = 1
_MOST_SLOTS, _FEWEST_SLOTS = 256, 4


def ends_a_trap(body: Body) -> bool:
    steps = body.steps.values()
    return any(s.role in (Role.RETURN, Role.RESUME) and s.instruction and s.instruction.name == "mret" for s in steps)


def _computes_with_link(body: Body) -> bool:
    """Returns whether it uses `ra` other than to save it, as to tell which slot has called it."""
    readers = (key for key, step in body.steps.items() if step.instruction and step.instruction.reads >> RA & 1)
    saved = {key for key, step in body.steps.items() if step.instruction and step.instruction.access}
    frames = body.walk.frames
    return any(key not in saved and frames.is_return_address(body.walk.states[key].registers[RA]) for key in readers)


def _is_handler(body: Body) -> bool:
    return not (body.problems or body.walk.returns or _computes_with_link(body))


def _writes(explorer: Explorer) -> Iterator[tuple[int, Instruction, int | None]]:
    """Yields each write to mtvec: its address, the instruction, and the value if that is known."""
    for body in explorer.bodies.values():
        for key, step in body.steps.items():
            if (instruction := step.instruction) and written_csr(instruction) == MTVEC:
                held = body.walk.states[key].constant(instruction.n)
                yield key.address, instruction, instruction.imm if instruction.name.endswith("i") else held


class Traps:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer, self._image, self._dialect = explorer, explorer.known.image, explorer.known.dialect
        self.handlers: dict[int, int] = {}  # by the value of mtvec, plus four times the interrupt if that is vectored
        self.refusals: list[RefusalError] = []
        self.is_written = False
        self._values = set[int]()

    def _called_as_jump(self, address: int) -> int | None:
        """Returns the handler that a `jal ra` here leads to, if that was meant as a jump: it never returns to `ra`.

        The original loses the interrupted `ra` that way, and gets away with it only where that is dead.
        """
        call = self._dialect.decode_at(self._image, address)
        if call is None or call.flow is not Flow.CALL or call.d != RA:
            return None
        target = address + (call.imm or 0)
        if target not in self._explorer.bodies and self._image.read(target, 2):
            self._explorer.attempt(target, lambda fresh: _is_handler(fresh[target]))
        body = self._explorer.bodies.get(target)
        return target if body and _is_handler(body) else None

    def _handler_at(self, address: int) -> int:
        """Returns the handler, past a stub that only calls it. The stub is then not taken for a function."""
        target = self._called_as_jump(address)
        if target is None or not self.leads_to_handler(target):
            return address
        self._explorer.known.literals.add(address)
        return target

    def _slots(self, base: int) -> Iterator[tuple[int, int]]:
        """Yields each slot of a vectored table, with its handler.

        The slots are jumps. Any other instruction starts a handler in place, which ends the table.
        """
        end, waiting = base + 4 * _MOST_SLOTS, []
        for slot in range(base, end, 4):
            first = self._dialect.decode_at(self._image, slot)
            if slot >= end or first is None or (slot > base and slot in self._explorer.known.entries):
                return
            if self._image.number(slot, 2) in self._dialect.nops:
                waiting.append(slot)
            elif any(first.code):
                is_jump = first.size <= 4 and (first.flow is Flow.JUMP or self._called_as_jump(slot) is not None)
                target = slot + (first.imm or 0) if is_jump else slot
                yield from ((early, target) for early in (*waiting, slot))
                end, waiting = min(end, target) if target > slot else end, []
                if not is_jump and first.name != "mret":
                    return

    def _add(self, site: int, value: int) -> None:
        """Lifts the handlers for one value of mtvec, which is written at `site`."""
        base = value & ~3
        self._values.add(value)
        if value & 2:
            self.refusals.append(RefusalError(site, "mtvec is set to a mode of the CLIC", AUDIT_INSTEAD))
        elif base and not self._image.read(base, 2):
            reason = f"the trap handler at {base:#010x} lies in RAM, ROM or another image"
            self.refusals.append(RefusalError(site, reason, AUDIT_INSTEAD))
        elif self._image.read(base, 2):
            slots = list(self._slots(base)) if value & VECTORED else [(base, base)]
            jumps = [slot for slot, target in slots if target != slot]
            slots = [(slot, self._handler_at(target)) for slot, target in slots]
            self.handlers |= {slot + (value & VECTORED): target for slot, target in slots}
            self._explorer.known.literals.update(half for slot in jumps for half in (slot, slot + 2))
            self._explorer.known.entries.update(target for _, target in slots)
            for target in sorted({target for _, target in slots} - self._explorer.bodies.keys()):
                self._explorer.add(target)

    def leads_to_handler(self, entry: int) -> bool:
        """Returns whether the function ends in an `mret`, itself or through tail calls."""
        seen, pending, bodies = set[int](), [entry], self._explorer.bodies
        while pending and (body := bodies.get(address := pending.pop())) and not ends_a_trap(body):
            seen.add(address)
            tails = (step.callee for step in body.steps.values() if step.role is Role.TAIL_CALL)
            pending += [callee for callee in tails if callee is not None and callee not in seen]
        return address in bodies and ends_a_trap(bodies[address])

    def _is_table(self, base: int) -> bool:
        slots = list(self._slots(base)) if base % 4 == 0 else []
        return sum(slot != target for slot, target in slots) >= _FEWEST_SLOTS

    def find(self, mentioned: set[int]) -> bool:
        """Looks for values of mtvec, and returns whether there are new ones.

        Where a value is not known, any that the image mentions may be it.
        """
        writes, known = list(_writes(self._explorer)), len(self._values)
        self.is_written = bool(writes)
        values = {value: site for site, write, value in writes if write.name[4] == "w" and value is not None}
        for site, write, value in writes:
            if write.name[4] == "w" and value is None:
                in_image = [number for number in mentioned if self._image.read(number & ~3, 4)]
                values |= {n: site for n in in_image if n % 4 == 0 and self.leads_to_handler(n)}
                values |= {n | VECTORED: site for n in in_image if n % 4 < 2 and self._is_table(n & ~3)}
        for site, write, value in writes:
            if write.name[4] != "w":  # the mode is set or cleared by itself
                mode = (value or VECTORED) & 3 if write.name[4] == "s" else 0
                values |= {other & ~3 | mode: site for other in values}
        for value, site in sorted(values.items(), key=lambda entry: -(entry[0] & VECTORED)):
            if value not in self._values:
                self._add(site, value)
        return len(self._values) > known
