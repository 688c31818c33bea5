"""Which Cortex-M an image is for, by the instructions that its vectors reach."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable
from enum import Enum, auto

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.thumb.core import exists_in_armv6m
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.registers import PC, STACK_LIMITS
from casehard.isa.thumb.summary import THUMB
from casehard.model.ranges import align_down

_MOST_INSTRUCTIONS, _ENOUGH = 20_000, 200
_STRAY = 50  # data behind a call that never returns can pass for up to one instruction in so many
_NEW_IN_V8 = ("lda", "stl", "tt", "sg", "pac", "bti", "aut", "csel", "csin", "csneg", "clrm", "vlstm", "vlldm")
_ENDS = (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.TABLE, Flow.TRAP)


class _Needs(Enum):
    V6 = auto()
    BASELINE = auto()  # ARMv7-M has these too
    MAINLINE = auto()
    V8 = auto()


def _needs(name: str, instruction: Instruction | None) -> _Needs:
    if name.startswith(_NEW_IN_V8):
        return _Needs.V8
    if instruction is None:
        return _Needs.MAINLINE
    if name in ("mrs", "msr") and instruction.operands.get("k") in STACK_LIMITS:
        return _Needs.V8
    if exists_in_armv6m(instruction):
        return _Needs.V6
    return _Needs.BASELINE if exists_in_armv6m(instruction, baseline=True) else _Needs.MAINLINE


class _Walk:
    """Counts what the reachable instructions need. It is much rougher than a lift, which must know the core first."""

    def __init__(self, image: Image, entries: Iterable[int]) -> None:
        self.counts = Counter[_Needs]()
        self._image, self._seen, self._pending = image, set[int](), deque(entries)
        while self._pending and len(self._seen) < _MOST_INSTRUCTIONS:
            self._follow(self._pending.popleft())

    def _literal(self, address: int) -> list[int]:
        """Keeps the walk out of a literal. Returns the function that it points to, if that starts with a push of lr."""
        self._seen.update((address, address + 2))
        word = self._image.number(address) or 0
        first = self._image.number(word - 1, 2) or 0
        return [word - 1] if word & 1 and (first >> 8 == 0xB5 or first == 0xE92D) else []

    def _follow(self, address: int) -> None:
        found, targets, predicated = [], [], 0
        while address not in self._seen and len(self._seen) < _MOST_INSTRUCTIONS:
            self._seen.add(address)
            code = self._image.read(address, 4)
            if (summary := THUMB.summarize(code)) is None:
                return  # this was data
            instruction = decode(code[: summary.size])
            found.append(_needs(summary.name, instruction))
            if summary.distance is not None:
                targets.append(address + summary.distance)
            if instruction and instruction.access and instruction.access.base == PC:
                targets += self._literal(align_down(address + 4, 4) + instruction.access.offset)
            address += summary.size
            if summary.flow in _ENDS and not predicated:
                break
            if summary.flow is Flow.CALL:  # later, when more of the literals that may follow it are known
                targets.append(address)
                break
            predicated = summary.predicates or max(0, predicated - 1)
        self.counts.update(found)
        self._pending.extend(targets)


def infer_profile(image: Image, entries: Iterable[int]) -> tuple[str, str]:
    """Returns the architecture, and a clause that names it and says how sure that is."""
    counts = _Walk(image, entries).counts
    total, new = counts.total(), counts[_Needs.V8]
    sureness, sample = "likely" if total >= _ENOUGH else "a guess", f"{total} instructions reached from the vectors"
    if counts[_Needs.MAINLINE] * _STRAY > total:
        if new:
            return "armv8m", f"ARMv8-M Mainline, which is almost certain: only it has {new} of {sample}"
        wide = f"ARMv6-M lacks {total - counts[_Needs.V6]} of {sample}, and none needs ARMv8-M"
        return "armv7m", f"ARMv7-M or ARMv7E-M, which is {sureness}: {wide}"
    if new or counts[_Needs.BASELINE] * _STRAY > total:
        return "armv6m", f"ARMv8-M Baseline, taken as ARMv6-M, which is {sureness}: its instructions cover {sample}"
    return "armv6m", f"ARMv6-M, which is {sureness}: it has {counts[_Needs.V6]} of {sample}"
