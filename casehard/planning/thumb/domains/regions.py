"""Covers as much of a range as MPU regions can, and never a byte outside it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from casehard.isa.thumb.mpu import DEVICE, GRANULE, TEX_S_C_B, WRITE_BACK
from casehard.model.ranges import ADDRESS_SPACE, Range, align_down, align_up, common, merged, without
from casehard.planning.thumb.mpu_plan import memory_type

Registers = tuple[int, int]  # RBAR, and RASR or RLAR
ANYONE, PRIVILEGED, NOBODY = range(3)  # who may write; anyone may read, but for PRIVILEGED on ARMv8-M
_AP_V7, _AP_V8 = (3, 2, 6), (1, 0, 3)
_NORMAL, _EXTERNAL_RAM = Range(0, 0x4000_0000), Range(0x6000_0000, 0xA000_0000)
_NORMAL_EIGHTHS = 0b0001_1011


class Cover(NamedTuple):
    """One region. On ARMv7-M it is a run of the eighths of the 2 ** `bits` bytes around it."""

    span: Range
    bits: int = 0


def _rasr(bits: int, disabled: int, writer: int, kind: int) -> int:
    """RASR for an enabled region of 2 ** `bits` bytes, with a mask of `disabled` subregions."""
    never_execute = 1 << 28 if writer != NOBODY or kind == DEVICE else 0
    return never_execute | _AP_V7[writer] << 24 | TEX_S_C_B[kind] << 16 | disabled << 8 | (bits - 1) << 1 | 1


class V7:
    """The MPU of ARMv7-M. Regions may overlap, and the one with the highest number counts."""

    def around(self, span: Range, address: int) -> Iterator[Cover]:
        """Yields, for each size, what the region that holds the address can cover of `span`."""
        for bits in range(5, 33):
            size = 1 << bits
            step, base = size // 8 if size >= 256 else size, align_down(address, size)
            inside = Range(max(base, align_up(span.start, step)), min(base + size, align_down(span.end, step)))
            if inside.size > 0:
                yield Cover(inside, bits)

    def encode(self, cover: Cover, writer: int) -> Registers:
        size = 1 << cover.bits
        base = align_down(cover.span.start, size)
        enabled = (1 << 8 * (cover.span.end - base) // size) - (1 << 8 * (cover.span.start - base) // size)
        return base, _rasr(cover.bits, ~enabled & 0xFF, writer, memory_type(cover.span.start))

    def background(self, taken: list[Range]) -> list[Registers]:
        """The regions that let all memory be read, with the type that it has in the default map."""
        return [
            (0, _rasr(32, ~_NORMAL_EIGHTHS & 0xFF, NOBODY, WRITE_BACK)),
            (0, _rasr(32, _NORMAL_EIGHTHS, NOBODY, DEVICE)),
        ]

    def numbered(self, number: int, registers: Registers) -> Registers:
        """The registers, with the region's number in RBAR, so that writing them selects it."""
        return registers[0] | 0x10 | number, registers[1]


class V8:
    """The MPU of ARMv8-M. Regions must not overlap, so what can only be read is cut around the rest."""

    def __init__(self, memories: list[Range]) -> None:
        self._normal = [_NORMAL, _EXTERNAL_RAM] if any(map(_EXTERNAL_RAM.overlaps, memories)) else [_NORMAL]

    def around(self, span: Range, address: int) -> Iterator[Cover]:
        inside = Range(align_up(span.start, GRANULE), align_down(span.end, GRANULE))
        if inside.size > 0:
            yield Cover(inside)

    def encode(self, cover: Cover, writer: int) -> Registers:
        span = cover.span
        is_device = not common([span], self._normal)
        kind = DEVICE if is_device else WRITE_BACK if writer == NOBODY else memory_type(span.start)
        return span.start | _AP_V8[writer] << 1 | (writer != NOBODY or is_device), span.end - GRANULE | kind << 1 | 1

    def background(self, taken: list[Range]) -> list[Registers]:
        devices = without([Range(0, ADDRESS_SPACE)], self._normal)
        return [self.encode(Cover(span), NOBODY) for kind in (self._normal, devices) for span in without(kind, taken)]

    def numbered(self, number: int, registers: Registers) -> Registers:
        return registers


Mpu = V7 | V8


def covers_of(mpu: Mpu, span: Range) -> Iterator[tuple[int, Cover]]:
    """Yields regions for a range, each with the bytes that it adds. Each adds the most that one region could."""
    gaps = [span]
    while gaps:
        inner = (align_down(gap.end - 1, 1 << (gap.start ^ gap.end - 1).bit_length() >> 1 or 1) for gap in gaps)
        places = [at for gap in gaps for at in (gap.start, gap.end - 1)]
        places += (at - edge for at in inner for edge in (0, 1))  # both sides of each gap's roundest address
        covers = (cover for at in places for cover in mpu.around(span, at))
        gain, best = max(((sum(part.size for part in common([c.span], gaps)), c) for c in covers), default=(0, None))
        if not gain or best is None:
            return
        yield gain, best
        gaps = without(gaps, [best.span])


def _downward(mpu: Mpu, span: Range, count: int) -> list[Cover]:
    """Up to `count` regions that cover a range from its top down, with no gap."""
    covers, edge = list[Cover](), span.end
    while len(covers) < count:
        reaching = [cover for cover in mpu.around(span, edge - 1) if edge - 1 in cover.span]
        if not reaching:
            break
        covers.append(min(reaching))
        edge = covers[-1].span.start
    return covers


def opened_by(covers: list[Cover]) -> Range:
    """The one range that adjacent regions cover."""
    return merged(cover.span for cover in covers)[0] if covers else Range(0, 0)


def stack_covers(mpu: Mpu, stack: Range, count: int, least_top: int) -> list[Cover]:
    """The `count` regions that open the longest run of a stack. No check can stand in for them: the core pushes too."""
    tops = {top for bits in range(5, 32) if (top := align_down(stack.end, 1 << bits)) >= least_top}
    choices = (_downward(mpu, Range(stack.start, top), count) for top in sorted(tops, reverse=True))
    return max(choices, key=lambda covers: opened_by(covers).size, default=[])
