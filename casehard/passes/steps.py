"""What an architecture, or a pass with a link of its own, supplies to the driver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from casehard.image.image import Image
from casehard.model import manifest
from casehard.model.errors import RefusalError
from casehard.model.options import CFI, Options
from casehard.passes.long_jumps import Site
from casehard.planning.plan import Plan
from casehard.rewriter.frames import Frames
from casehard.rewriter.output import Layout
from casehard.rewriter.pointers.targets import narrow_targets
from casehard.rewriter.program import Function, Program


class Linked(NamedTuple):
    """The new image, and what its manifest has to say about the link."""

    image: Image
    layout: Layout
    pins: Sequence[int] = ()
    routines: tuple[manifest.Routine, ...] = ()
    masking: manifest.Masking | None = None


def no_label_left(address: int) -> RefusalError:
    return RefusalError(address, "the image holds every value that could serve as a label", "leave out the pass cfi")


class Steps(ABC):
    """The driver calls `patch`, `link` and `finish`, in that order and once each."""

    def __init__(self, program: Program, plan: Plan, options: Options) -> None:
        self.program, self.plan, self.options = program, plan, options
        self.counts: Counter[str] = Counter()  # for the report
        self.sites: list[Site] = []  # the calls of `setjmp`

    @abstractmethod
    def patch(self) -> None:
        """Attaches the patches to the program, and gathers the routines that they call."""

    @abstractmethod
    def link(self) -> Linked:
        """Lays the patched program out in flash."""

    def finish(self, image: Image, layout: Layout) -> Image:
        """Returns the image to write, given the linked one with its manifest."""
        return image

    def narrow_targets(self, frames: Frames) -> None:
        """Finds the calls through constant tables, and the labels that are needless. It must precede the patches."""
        if CFI in self.options.passes and not self.options.plugins:  # a plug-in's code may use any pointer
            narrow_targets(self.program, frames, [*self.plan.isolation.writable, *self.plan.memory.ram])

    def patch_each(self, patch: Callable[[Function], None]) -> None:
        """Patches every function, so that one refusal does not hide the next. Leaving a function out may settle one."""
        program, refusals = self.program, []
        for function in program.all_functions():
            known = len(self.sites)
            try:
                patch(function)
            except RefusalError as refusal:
                del self.sites[known:]
                if function.stays:
                    refusals.append(refusal)
                elif not program.disable_if_unused(function, refusal):
                    refusal.setting = refusal.setting or program.leaving_out(function.address)
                    refusals.append(refusal)
        if refusals:
            refusals[0].others = refusals[1:]
            raise refusals[0]
