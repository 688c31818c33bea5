"""Seeded changes of one bit in the moved code of a hardened image."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode as decode_riscv
from casehard.isa.thumb.arithmetic import literal_base
from casehard.isa.thumb.decode import decode as decode_thumb
from casehard.isa.thumb.registers import PC
from casehard.model import address_map
from casehard.model.address_map import AddressMap

KINDS = ("opcode", "register", "offset", "condition", "branch target", "literal", "clobbered register")
_TRIES = 200_000


@dataclass(frozen=True)
class Mutant:
    kind: str
    address: int
    code: bytes

    def write(self, image: Image, output: Path) -> Path:
        segments = []
        for segment in image.segments:
            offset, data = self.address - segment.load_address, segment.data
            if self.address in segment.loaded:
                data = data[:offset] + self.code + data[offset + len(self.code) :]
            segments.append(replace(segment, data=data))
        output.write_bytes(write_elf(replace(image, segments=tuple(segments))))
        return output


def _kind_of(old: Instruction, new: Instruction) -> str | None:
    changed = {key for key in old.operands | new.operands if old.operands.get(key) != new.operands.get(key)}
    if old.size != new.size or old.flow is not new.flow or old.name == "it":
        return None
    if old.flow is Flow.BRANCH and (changed == {"c"} or (old.name != new.name and not changed)):
        return "condition"
    if old.name != new.name:
        return "opcode" if old.flow is Flow.NEXT else None
    if changed == {"i"}:
        is_constant = old.name in ("lui", "movw") or (old.name == "addi" and old.n == 0)
        if old.flow in (Flow.BRANCH, Flow.JUMP):
            return "branch target"
        return "offset" if old.access else "literal" if is_constant else None
    return "clobbered register" if old.writes != new.writes else "register" if old.reads != new.reads else None


def mutants(path: Path, kind: str, seed: int) -> Iterator[Mutant]:
    """Yields changed copies of an image. Not each of them alters behaviour: its code may never run."""
    image, chance = load(path), random.Random(f"{kind} {seed}")
    section, is_riscv = image.section(address_map.SECTION), image.arch == "rv32"
    starts = sorted(set(AddressMap.from_bytes(section.data if section else b"").new))
    core = Core.from_isa_string(32, image.isa)
    decode: Callable[[bytes], Instruction | None] = (
        (lambda code: decode_riscv(code, core)) if is_riscv else decode_thumb
    )
    for _ in range(_TRIES):
        address = chance.choice(starts)
        if (old := decode(image.read(address, 4))) is None:
            continue
        is_pooled = kind == "literal" and not is_riscv and old.name == "ldr" and old.n == PC
        address, size = (literal_base(address) + (old.imm or 0), 4) if is_pooled else (address, old.size)
        code = ((image.number(address, size) or 0) ^ 1 << chance.randrange(8 * size)).to_bytes(size, "little")
        if is_pooled or ((new := decode(code)) and _kind_of(old, new) == kind):
            yield Mutant(kind, address, code)
