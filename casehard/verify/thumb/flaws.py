"""The facts by which a row of released.tsv picks the Cortex-M images that have its flaw. They never earn a property."""

from __future__ import annotations

from casehard.image.arm_attributes import is_baseline
from casehard.isa.instruction import Flow
from casehard.isa.thumb import system
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.effects import stops
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.vectors import read_vectors
from casehard.model.ranges import Range
from casehard.runtime.listing import VIOLATIONS, Role, role_of, with_role
from casehard.verify.context import Context
from casehard.verify.thumb.interrupts import has_known_stray_vector

_FAULTS = range(system.HARD_FAULT, system.SECURE_FAULT)
_COME_BACK = (Role.FAULT_FILTER, Role.EXCEPTION_ENTRY)  # to the instruction behind the jump
_MOST_INSTRUCTIONS, _DEEPEST_CALL = 2000, 8


class _Endings:
    """Tells handlers that plainly never end from those that may. It runs before the walk, which needs the routines."""

    def __init__(self, context: Context) -> None:
        self._image, self._has_tasks = context.image, context.manifest.memory.tasks is not None
        self._roles = {routine.address: role_of(routine.name) for routine in context.manifest.routines}
        self._budget, self._is_lost = _MOST_INSTRUCTIONS, False

    def may_end(self, handler: int) -> bool:
        """With tasks, a function at any depth can end the exception. So there all code that was not followed can."""
        return self._may_return(handler, 0) or (self._has_tasks and self._is_lost)

    def _give_up(self) -> bool:
        self._is_lost = True
        return True

    def _comes_back(self, callee: int, depth: int) -> bool:
        if (role := self._roles.get(callee)) is None:
            return self._may_return(callee, depth + 1) if depth < _DEEPEST_CALL else self._give_up()
        return role not in VIOLATIONS and (role is Role.STORE_CHECK or self._give_up())

    def _may_return(self, start: int, depth: int) -> bool:
        seen, pending, returns = set[int](), [(start, 0)], False
        while pending:
            address, predicated = pending.pop()
            if address in seen:
                continue
            seen.add(address)
            self._budget -= 1
            found = decode(self._image.read(address, 4), bool(predicated))
            if found is None or self._budget < 0 or found.flow in (Flow.TABLE, Flow.INDIRECT_CALL):
                return self._give_up()
            goes_on, target = not stops(found), address + (found.imm or 0)
            if found.flow is Flow.INDIRECT_JUMP:
                goes_on, returns = False, True
            elif found.flow is Flow.CALL:
                goes_on = self._comes_back(target, depth)
            elif found.flow in (Flow.JUMP, Flow.BRANCH):
                if (role := self._roles.get(target)) is None:
                    pending.append((target, 0))
                elif role not in (*VIOLATIONS, *_COME_BACK):
                    return self._give_up()
                goes_on = found.flow is Flow.BRANCH or role in _COME_BACK
            if goes_on or predicated:
                block = len(it_conditions(found.operands["c"])) if found.name == "it" else max(0, predicated - 1)
                pending.append((address + found.size, block))
        return returns


def flaw_facts(context: Context) -> dict[str, int]:
    image, manifest, table = context.image, context.manifest, context.manifest.vectors
    attributes, endings = image.section(".ARM.attributes"), _Endings(context)
    system_vectors = Range(table.start, table.start + 4 * system.SYSTEM_VECTORS)
    faults = {
        vector
        for number, vector in read_vectors(image.number, system_vectors, manifest.arch).items()
        if number in _FAULTS
    }
    return {
        "may_have_trustzone": manifest.arch == "armv8m" or bool(attributes and is_baseline(attributes.data)),
        "handler_returns": bool(with_role(manifest.routines, Role.EXCEPTION_EXIT)),
        "fault_returns": any(endings.may_end(vector - 1) for vector in sorted(faults)),
        "stray_vector": has_known_stray_vector(context),
    }
