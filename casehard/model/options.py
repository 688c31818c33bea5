"""What a user can ask of a hardening run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from casehard.model.domains import Domains
from casehard.model.enclaves import System
from casehard.model.errors import InputError
from casehard.model.exempt import ExemptCode
from casehard.model.interface import Interface
from casehard.model.part import Part
from casehard.model.privileged import PrivilegedCode
from casehard.model.ranges import ADDRESS_SPACE, Range
from casehard.model.tasks import TaskRules

STORE_HARDENING, SHADOW_STACK, CFI = "store-hardening", "shadow-stack", "cfi"
PASSES = (STORE_HARDENING, SHADOW_STACK, CFI)  # the default
MASKING = "instruction-masking"
SFI = "sfi"
DOMAINS = "domains"
ALL_PASSES = (*PASSES, MASKING, SFI, DOMAINS)
WHOLE_CHUNKS, SPLIT, SPLIT_20 = VARIANTS = ("cfi", "cfi-split", "cfi-split20")
CORTEX_M = ("armv6m", "armv7m", "armv7em", "armv8m")
RISC_V = ("rv32", "rv64")
ARCHITECTURES = (*CORTEX_M, "arm", "aarch64", *RISC_V)
HARDENED = (*CORTEX_M, *RISC_V)  # those that can be lifted, rewritten and verified
MPU, PMP, CHECKS = ISOLATIONS = ("mpu", "pmp", "checks")
ACTIONS = ("halt", "reset", "semihost")
SMALLEST_STACK = 256
_WIDEST_ADDRESS_SPACE = 1 << 64
_LARGEST_MEMORY = 16 << 20  # on a microcontroller


@dataclass(frozen=True, kw_only=True)
class Options:
    """The target and the passes. What is left out is inferred, and reported as an assumption."""

    passes: Sequence[str] = PASSES
    arch: str | None = None
    part: str | None = None  # its name
    part_keys: Mapping[str, object] = field(default_factory=dict)  # a policy's [part], which adds to or replaces it
    facts: Part | None = None  # what those two say, as the image sees it; opening an image fills this in
    flash: Sequence[Range] = ()
    ram: Sequence[Range] = ()
    spare_flash: Sequence[Range] = ()
    spare_ram: Sequence[Range] = ()
    stack: int | None = None
    isolation: str | None = None
    on_violation: str = "halt"
    reclaim: bool = True
    boot_test: bool = True
    base: int | None = None
    entry: int | None = None
    devices: Sequence[Range] = ()
    masking: str | None = None
    seal: bool = False
    key: str | os.PathLike[str] | None = None  # the file
    linker_script: str | os.PathLike[str] | None = None  # gives `flash` and `ram`, where they are left out
    flash_regions: Sequence[Range] = ()  # that script's, each apart: added code stays in the image's own
    plugins: Sequence[str] = ()
    tasks: TaskRules = field(default_factory=TaskRules)
    privileged: PrivilegedCode = field(default_factory=PrivilegedCode)
    exempt: ExemptCode = field(default_factory=ExemptCode)
    sfi: Interface = field(default_factory=Interface)  # from a policy
    enclaves: System | None = None  # the same
    domains: Domains | None = None  # the same

    def __post_init__(self) -> None:
        for name in self.passes:
            _require_choice("pass", name, ALL_PASSES)
        if isinstance(self.plugins, str):
            raise InputError(f"plugins takes a list of names, such as [{self.plugins!r}]")
        if self.masking is not None:
            _require_choice("masking", self.masking, VARIANTS)
        if self.isolation is not None:
            _require_choice("isolation", self.isolation, ISOLATIONS)
        if self.arch is not None:
            _require_choice("architecture", self.arch, ARCHITECTURES)
        for span in (*self.flash, *self.ram, *self.spare_flash, *self.spare_ram, *self.devices):
            if not 0 <= span.start < span.end <= _WIDEST_ADDRESS_SPACE:
                raise InputError(f"the range {span} is empty, or reaches past 64-bit addresses")
        for address in (self.base, self.entry):
            if address is not None and not 0 <= address < _WIDEST_ADDRESS_SPACE:
                raise InputError(f"{address:#x} is no address")
        _require_lengths((*self.flash, *self.ram, *self.spare_flash, *self.spare_ram))
        for flash in (*self.flash, *self.spare_flash):
            for ram in (*self.ram, *self.spare_ram):
                if flash.overlaps(ram):
                    raise InputError(f"flash {flash} overlaps RAM {ram}")
        if self.stack is not None and not SMALLEST_STACK <= self.stack < ADDRESS_SPACE:
            raise InputError(f"a stack of {self.stack} bytes is out of range; the least is {SMALLEST_STACK}")

    def over(self, other: Options) -> Options:
        """These options, with the other's wherever these are at their defaults."""
        defaults = vars(Options())
        return replace(other, **{name: value for name, value in vars(self).items() if value != defaults[name]})


def protection_unit(arch: str) -> str | None:
    """The hardware isolation that a core may have. ARMv6-M has no unprivileged store, so its MPU is of no use."""
    if arch == "armv6m":
        return None
    return PMP if arch in RISC_V else MPU


def unit_obstacle(part: Part, unit: str) -> str | None:
    """Why this part's MPU or PMP cannot confine the stores, if it cannot."""
    if not part.regions:
        return f"{part.name} has no {unit.upper()} that casehard {'can use' if part.family_known else 'knows of'}"
    if part.closed:
        return f"{part.name} closes peripherals at {part.closed[0].start:#010x} to unprivileged stores"
    return None


def isolation_for(arch: str, options: Options) -> str:
    """How stores are confined. By default `checks`, unless the part is known to have a protection unit that serves."""
    unit, part = protection_unit(arch), options.facts
    if options.tasks.isolated and options.isolation not in (None, CHECKS):
        raise InputError(f"tasks.isolated needs the isolation {CHECKS}: {options.isolation} has too few regions for it")
    if options.isolation not in (None, unit, CHECKS):
        choices = f"{unit} or {CHECKS}" if unit else CHECKS
        raise InputError(f"{arch} has no isolation {options.isolation}; choose {choices}")
    if unit is None or options.isolation == CHECKS or options.tasks.isolated:
        return CHECKS
    obstacle = unit_obstacle(part, unit) if part else None
    if options.isolation is None and options.domains is None:  # [domains] is a plan for an MPU, and so asks for one
        return unit if part and not obstacle else CHECKS
    if part and part.family_known and obstacle:
        wanted = f"the pass {DOMAINS}" if options.domains else f"the isolation {unit}"
        raise InputError(f"{wanted} cannot be used, as {obstacle}; a policy's [part] can say otherwise")
    return unit


def regions_for(options: Options, usual: int) -> int:
    """How many regions or entries a plan may take."""
    return options.facts.regions if options.facts and options.facts.regions else usual


def _require_lengths(memories: Sequence[Range]) -> None:
    """Catches ORIGIN:END given for ORIGIN:LENGTH: a length just above a high origin is almost surely an end."""
    for span in memories:
        if span.start >= _LARGEST_MEMORY and 0 < span.size - span.start <= _LARGEST_MEMORY:
            raise InputError(
                f"{span} is ORIGIN:LENGTH, and so {span.size >> 20} MB; "
                f"was {span.size:#x} meant as the end? Then write {Range(span.start, span.size)}"
            )


def _require_choice(what: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        raise InputError(f"unknown {what} {given!r}; choose from {', '.join(choices)}")
