"""Lays out the image: the parts, the monitor with its table, the key, and the jump from reset to the first stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from casehard.image import attributes
from casehard.image.elf import PF_R, PF_X, SHT_PROGBITS
from casehard.image.image import Image, Section, Segment, Symbol, section_for
from casehard.isa.instruction import EncodingError
from casehard.isa.riscv.assembler import Block
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.items import Jump
from casehard.model import enclaves
from casehard.model.enclaves import KERNEL, System, key_of
from casehard.model.errors import PolicyKeyError
from casehard.model.ranges import align_up
from casehard.passes.enclaves.parts import TAIL, Part
from casehard.passes.enclaves.plans import kernel_csrs, key_place, plan_of
from casehard.runtime.enclaves.shipped import ALIGNMENT, Settings, jump_at, shipped
from casehard.runtime.enclaves.table import VERSION, Hints, PartyHints, Table, table_size

_ERASED = b"\xff"


def _section_name(part: Part) -> str:
    return ".kernel" if part.party.name == KERNEL else f".enclave.{part.party.name}"


def _filled(part: Part) -> bytearray:
    """A part's run of flash, with erased bytes where it loads nothing."""
    data = bytearray(_ERASED * part.flash.size)
    for span in part.image.loaded:
        data[span.start - part.flash.start : span.end - part.flash.start] = part.image.read(span.start, span.size)
    return data


def _divert_reset(kernel: Part, data: bytearray, first_stage: int, core: Core) -> int:
    """Points the jump that the rewriter left at the kernel's entry to the first stage. Returns its old target.

    A short jump cannot reach, so it goes by way of a far one behind the kernel.
    """
    entry, jump = kernel.image.entry, jump_at(kernel.image, kernel.image.entry)
    assert jump
    is_far = jump[0].size > 4
    far_jump = entry if is_far else align_up(kernel.image.loaded[-1].end, 4)
    jumps = [(far_jump, first_stage, True)]
    if not is_far:
        jumps.append((entry, far_jump, False))
    for address, target, far in jumps:
        try:
            code = Block([Jump("target", always_far=far)], core, far).encode(address, {"target": target})
        except EncodingError as error:
            raise PolicyKeyError(key_of("monitor-flash"), "it lies too far from the kernel for a jump") from error
        assert len(code) <= TAIL
        data[address - kernel.flash.start : address - kernel.flash.start + len(code)] = code
    return jump[1]


def require_room(system: System, arch: str) -> None:
    """Raises PolicyKeyError unless the monitor fits the flash and RAM that the policy gives it."""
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
    """The monitor's code with its settings, and behind it the table of the parties."""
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
    """A part's symbols in the joined image. An enclave's names get its own as a prefix."""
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
    """Joins the parts and the monitor into one image. `seed` is the device's key, where the image holds it."""
    system.require_apart([(part.flash, part.party.key("image")) for part in parts])
    kernel, contents = parts[0], [_filled(part) for part in parts]
    start, core = system.monitor_flash.start, Core.least(int(arch[2:]), compressed=False)
    kernel_entry = _divert_reset(kernel, contents[0], start, core)
    runs = [(part.flash.start, _section_name(part), bytes(data)) for part, data in zip(parts, contents, strict=True)]
    runs.append((start, ".monitor", _monitor(system, parts, kernel_entry, arch)))
    runs += [(key_place(system).start, ".key", seed)] if seed else []
    segments, sections = [], []
    for address, name, data in sorted(runs):
        segments.append(Segment(address, address, data, len(data), PF_R if name == ".key" else PF_R | PF_X))
        sections.append(section_for(name, segments[-1]))
    sections += [section for section in kernel.image.sections if section.type == attributes.SECTION_TYPE]
    symbols = tuple(symbol for part in parts for symbol in _symbols(part))
    flags = kernel.image.flags if kernel.image.format == "elf" else 1  # compressed instructions
    return Image("", arch, kernel.image.entry, flags, tuple(segments), (*sections, _hints(parts)), symbols)
