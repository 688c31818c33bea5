"""Lays out the image: the parts, the monitor with its table, the key, and the jump from reset to the first stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from casehard.image import attributes
from casehard.image.image import (
    PF_R,
    PF_X,
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHT_PROGBITS,
    Image,
    Section,
    Segment,
    Symbol,
)
from casehard.isa.instruction import EncodingError
from casehard.isa.riscv.assembler import Block
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.items import Jump
from casehard.model import enclaves
from casehard.model.enclaves import KERNEL, System, key_of
from casehard.model.errors import PolicyKeyError
from casehard.model.ranges import Range, align_up
from casehard.passes.enclaves.parts import TAIL, Part
from casehard.passes.enclaves.plans import kernel_csrs, key_place, plan_of
from casehard.runtime.enclaves.shipped import ALIGNMENT, Settings, jump_at, shipped
from casehard.runtime.enclaves.table import VERSION, Hints, PartyHints, Table, table_size

_ERASED = b"\xff"


def _section_name(part: Part) -> str:
    return ".kernel" if part.party.name == KERNEL else f".enclave.{part.party.name}"


def _filled(part: Part) -> bytearray:
    data = bytearray(_ERASED * part.flash.size)
    for span in part.image.loaded:
        data[span.start - part.flash.start : span.end - part.flash.start] = part.image.read(span.start, span.size)
    return data


def _divert_reset(kernel: Part, data: bytearray, first_stage: int, core: Core) -> int:
    """The rewriter has left a jump at the entry. Returns where that went."""
    entry, jump = kernel.image.entry, jump_at(kernel.image, kernel.image.entry)
    assert jump
    is_far = jump[0].size > 4
    gate = entry if is_far else align_up(kernel.image.loaded[-1].end, 4)
    for address, target, far in [(gate, first_stage, True), *[(entry, gate, False)] * (not is_far)]:
        try:
            code = Block([Jump("target", always_far=far)], core, far).encode(address, {"target": target})
        except EncodingError as error:
            raise PolicyKeyError(key_of("monitor-flash"), "it lies too far from the kernel for a jump") from error
        assert len(code) <= TAIL
        data[address - kernel.flash.start : address - kernel.flash.start + len(code)] = code
    return jump[1]


def require_room(system: System, arch: str) -> None:
    monitor, count, grain = shipped(arch), len(system.parties), system.grain
    flash_end = key_place(system).start if system.key_address is None else system.monitor_flash.end
    for key, span, end, needed in (
        ("monitor-flash", system.monitor_flash, flash_end, len(monitor.code) + table_size(count)),
        ("monitor-ram", system.monitor_ram, kernel_csrs(system).start, monitor.ram_size(count)),
    ):
        if span.start % ALIGNMENT:
            raise PolicyKeyError(key_of(key), f"it must start at a multiple of {max(ALIGNMENT, grain)} bytes")
        if (short := span.start + needed - end) > 0:
            raise PolicyKeyError(key_of(key), f"it has {span.size} bytes, and needs at least {span.size + short}")


def _monitor(system: System, parts: Sequence[Part], kernel_entry: int, arch: str) -> bytes:
    plans = tuple(
        plan_of(
            system,
            part.party,
            part.flash,
            kernel_entry if part is parts[0] else part.image.entry,
            part.manifest.memory.protected if part.manifest else (),
        )
        for part in parts
    )
    table = Table(system.mtime, system.mtimecmp, system.slice, kernel_csrs(system).start, system.semihosting, plans)
    monitor, key = shipped(arch), key_place(system)
    end = system.monitor_flash.start + len(monitor.code) + table_size(len(plans))
    return monitor.with_settings(Settings(system.monitor_ram.start, end, key.start, key.size)) + table.to_bytes()


def _symbols(part: Part) -> Iterator[Symbol]:
    """An enclave's names start with its own."""
    prefix = "" if part.party.name == KERNEL else f"{part.party.name}."
    for symbol in part.image.symbols:
        if symbol.section and symbol.name and symbol.value in part.flash:
            name = symbol.name if symbol.name.startswith("$") else prefix + symbol.name
            yield replace(symbol, name=name, section=_section_name(part))


def _hints(parts: Sequence[Part]) -> Section:
    parties = (
        PartyHints(part.party.name, part.image.isa, part.manifest.to_bytes().decode() if part.manifest else None)
        for part in parts
    )
    data = Hints(VERSION, tuple(parties)).to_bytes()
    return Section(enclaves.SECTION, SHT_PROGBITS, 0, size=len(data), data=data)


def compose(system: System, parts: Sequence[Part], arch: str, seed: bytes | None) -> Image:
    """`seed` is the device's key, where the image holds it."""
    system.require_apart([(part.flash, part.party.key("image")) for part in parts])
    kernel, contents = parts[0], [_filled(part) for part in parts]
    start, core = system.monitor_flash.start, Core.least(int(arch[2:]), compressed=False)
    kernel_entry = _divert_reset(kernel, contents[0], start, core)
    runs = [(part.flash.start, _section_name(part), bytes(data)) for part, data in zip(parts, contents, strict=True)]
    runs.append((start, ".monitor", _monitor(system, parts, kernel_entry, arch)))
    runs += [(key_place(system).start, ".key", seed)] if seed else []
    segments, sections = [], []
    for address, name, data in sorted(runs):
        is_code, span = name != ".key", Range(address, address + len(data))
        segments.append(Segment(address, address, data, span.size, PF_R | PF_X * is_code))
        sections.append(Section(name, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR * is_code, address, span.size, address))
    sections += [section for section in kernel.image.sections if section.type == attributes.SECTION_TYPE]
    symbols = tuple(symbol for part in parts for symbol in _symbols(part))
    flags = kernel.image.flags if kernel.image.format == "elf" else 1  # compressed instructions
    return Image("", arch, kernel.image.entry, flags, tuple(segments), (*sections, _hints(parts)), symbols)
