"""One typed result for each pipeline."""

from __future__ import annotations

from dataclasses import dataclass

from casehard.gadgets.census import Gadget, GadgetCounts
from casehard.model.findings import Finding, Verdict
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range


@dataclass(frozen=True)
class FunctionSummary:
    address: int
    size: int
    name: str | None
    address_taken: bool
    certain: bool


@dataclass(frozen=True)
class Obstacle:
    address: int
    reason: str
    remedy: str


@dataclass(frozen=True)
class Inspection:
    """What an image is, what lifted, and what stands in the way of hardening it."""

    image: str
    arch: str
    loaded: tuple[Range, ...]
    hardened: bool
    vector_table: Range | None
    functions: tuple[FunctionSummary, ...]
    obstacles: tuple[Obstacle, ...]
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class Verification:
    """The properties derived from an image. `passed` says that it makes claims, and that all are met."""

    image: str
    passed: bool
    properties: tuple[Verdict, ...]
    findings: tuple[Finding, ...]
    memory: MemoryMap | None
    writable: tuple[Range, ...]
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class GadgetCensus:
    """An image's gadgets, and their counts."""

    image: str
    depth: int
    summary: GadgetCounts
    gadgets: tuple[Gadget, ...]


@dataclass(frozen=True)
class Hardening:
    """What `harden` wrote, and what the verifier then derived from those bytes."""

    image: str
    output: str
    arch: str
    passes: tuple[str, ...]
    counts: dict[str, int]
    flash_before: int
    flash_after: int
    gadgets_before: GadgetCounts
    gadgets_after: GadgetCounts
    verification: Verification
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Attack:
    """One run of the demo's overflow under QEMU."""

    status: int | None
    output: str


@dataclass(frozen=True)
class Demonstration:
    """The bundled sample, hardened. The attacks are None where QEMU is not installed."""

    hardening: Hardening
    before: Attack | None
    after: Attack | None
    shown: bool | None  # whether the attack took over before, and was stopped after


Result = Inspection | Verification | GadgetCensus | Hardening | Demonstration
