"""The plan: all that is decided about an image as a whole, before any protection is patched in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from casehard.isa.riscv.machine import PmpEntry
from casehard.isa.thumb.system import INTERRUPT_ENABLES
from casehard.model.memory import MemoryMap
from casehard.model.options import CHECKS, MPU, PMP
from casehard.model.ranges import Range
from casehard.planning.entry_stubs import EntryStubs
from casehard.planning.switches import LongJump, SomeSwitch, StackSwitch, of_kind
from casehard.planning.target import Target
from casehard.planning.thumb.mpu_plan import MpuPlan

if TYPE_CHECKING:
    from casehard.planning.thumb.domains.tables import Tables
    from casehard.runtime.domains.grants import Grant
    from casehard.runtime.domains.layout import Layout


@dataclass(frozen=True)
class InlineChecks:
    """A range check before each store confines it, which any part can run."""

    name: ClassVar[str] = CHECKS
    writable: tuple[Range, ...]  # on a Cortex-M, the likeliest window comes first


@dataclass(frozen=True)
class PmpPlan:
    """A RISC-V core's PMP confines the stores, which run as if in user mode."""

    name: ClassVar[str] = PMP
    entries: tuple[PmpEntry, ...]
    writable: tuple[Range, ...]


@dataclass(frozen=True)
class DomainPlan:
    """A Cortex-M's MPU confines each task to its own domains, and is set anew at each switch."""

    name: ClassVar[str] = MPU
    writable: ClassVar[tuple[Range, ...]] = ()  # it differs from task to task
    layout: Layout
    grants: tuple[Grant, ...]  # by task
    entries: tuple[int, ...]  # by task: the address of its function or handler
    services: tuple[int, ...]
    tables: Tables


@dataclass(frozen=True)
class Unconfined:
    """No pass confines the stores."""

    name: str  # of the isolation that would; the routines and the manifest still follow it
    writable: ClassVar[tuple[Range, ...]] = ()


Isolation = InlineChecks | MpuPlan | PmpPlan | DomainPlan | Unconfined


@dataclass(frozen=True)
class ParallelShadow:
    """The shadow stack is as large as the stack, and each slot's shadow slot lies at one distance from it."""

    distance: int


ShadowLayout = ParallelShadow


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the passes and the linker are to do. It holds addresses, and no function or node of the program."""

    arch: str
    target: Target  # the part, with the stack that was chosen
    isolation: Isolation
    shadow: ShadowLayout | None
    switches: tuple[StackSwitch, ...]  # one of each kind that the firmware makes
    memory: MemoryMap  # where all that lies in RAM, as the manifest records it
    entry_stubs: EntryStubs
    added_vectors: tuple[tuple[int, int], ...] = ()  # an exception that routines must serve, and its stand-in handler
    moves_vectors: bool = False  # the firmware sets a second vector table, which the dispatcher has to follow
    enables: Range = INTERRUPT_ENABLES  # the words of a Cortex-M's NVIC_ISER that stay open
    kept_clear: Range | None = None  # the words behind its vector table that those make into vectors
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()

    @property
    def checks(self) -> InlineChecks | None:
        return self.isolation if isinstance(self.isolation, InlineChecks) else None

    @property
    def mpu(self) -> MpuPlan | None:
        return self.isolation if isinstance(self.isolation, MpuPlan) else None

    @property
    def pmp(self) -> PmpPlan | None:
        return self.isolation if isinstance(self.isolation, PmpPlan) else None

    def switch(self, kind: type[SomeSwitch]) -> SomeSwitch | None:
        """Returns the switch of that kind, if the firmware makes one."""
        return of_kind(self.switches, kind)

    @property
    def setjmp(self) -> frozenset[int]:
        """The addresses of the functions that save a frame for `longjmp`."""
        jump = self.switch(LongJump)
        return jump.setjmp if jump else frozenset()
