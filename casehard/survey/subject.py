"""An image under study. Each analysis runs when something first asks for it."""

from __future__ import annotations

import os
from bisect import bisect_right
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from casehard.isa.riscv import ecr
from casehard.model.errors import InputError, RefusalError
from casehard.model.options import HARDENED
from casehard.model.ranges import Range, merged
from casehard.parts.image_file import ImageFile
from casehard.sealing.images import is_sealed
from casehard.sealing.keys import Key, read_key
from casehard.survey.architecture import Stretch, executable_memory
from casehard.survey.boot_runs import BootRuns
from casehard.survey.functions import FunctionIndex, Owner, from_symbols, unnamed
from casehard.verify.entry import verify
from casehard.verify.results import Derivation, Judgement, Requirements
from casehard.verify.rules import BROKEN_SEAL, WRONG_MASK

if TYPE_CHECKING:
    from casehard.rewriter.program import Program

_MOSTLY_UNNAMED = 4  # symbols cover less than a quarter of the code


class Subject(ImageFile):
    """An opened file, with the verifier's verdict on it, its code and its functions."""

    _judgement: Judgement | None = None
    _lift_refusal = ""

    @cached_property
    def boot_runs(self) -> BootRuns:
        return BootRuns(self)

    @cached_property
    def key(self) -> Key | None:
        """Returns the key of a masked image, if the options name one. `harden` sets it, for its own output."""
        if self.masking is None or self.options.key is None:
            return None
        key = read_key(Path(self.options.key))
        if key.identifier != self.masking.key:
            raise InputError(f"{self.image.name} was masked with another key than {os.fspath(self.options.key)}")
        return key

    def require_key(self) -> None:
        if self.masking and self.key is None:
            raise InputError(f"{self.image.name} is masked; give its key with --key FILE")

    def require_unmasked(self) -> None:
        """Fails if the key does not open all of a masked image's code. What stays hidden would count as harmless."""
        for found in self.derivation.findings if self.key else ():
            if found.rule in (WRONG_MASK.id, BROKEN_SEAL.id):
                raise InputError(f"{self.image.name} is damaged: at {found.address:#010x}, {found.message}")

    def judgement(self, required: Requirements | None = None) -> Judgement:
        """Returns the verifier's verdict. It runs once, however many requirements are held against the image."""
        found = self._judgement
        self._judgement = found.requiring(required) if found else verify(self, required, self.key)
        return self._judgement

    @cached_property
    def derivation(self) -> Derivation:
        return self.judgement().derivation

    @cached_property
    def program(self) -> Program | None:
        """Returns the lift of an image that was not hardened. Without one, `lift_failure` says why."""
        if self.arch not in HARDENED or self.is_rewritten or self.image.position_independent:
            return None
        from casehard.rewriter.lifters import lift

        try:
            # The sections of an ELF file show what runs from RAM.
            evidence = None if self.image.format == "elf" else self.boot_runs.start_up
            program = lift(self.image, self.arch, self.options.exempt, evidence)
        except RefusalError as refusal:
            self._lift_refusal = f"it cannot be lifted ({refusal.reason})"
            return None
        self._lift_refusal = "it cannot be lifted as firmware (the start-up code sets sp to no constant)"
        return program if program.initial_sp else None

    @property
    def lift_failure(self) -> str:
        """Returns why `program` is None."""
        if self.arch not in HARDENED:
            return f"{self.arch} cannot be lifted"
        if self.has_enclaves:
            return "a kernel and its enclaves cannot be lifted as one"
        return self._lift_refusal or "position-independent code cannot be lifted for an audit"

    @cached_property
    def _executable(self) -> tuple[list[Stretch], list[str]]:
        if self.masking and self.key is None:
            stored = [] if is_sealed(self.image) else executable_memory(replace(self.image, isa=ecr.ISA), self.arch)[0]
            return stored, []
        unmasked = self.derivation.unmasked if self.masking else None
        return (executable_memory(unmasked, self.arch)[0], []) if unmasked else executable_memory(self.image, self.arch)

    @property
    def stretches(self) -> list[Stretch]:
        """Returns the bytes that may run. Those of a masked image are unmasked, if there is a key."""
        return self._executable[0]

    def stretch_at(self, address: int) -> Stretch | None:
        position = bisect_right(self.stretches, address, key=lambda stretch: stretch.start) - 1
        return self.stretches[position] if position >= 0 and address in self.stretches[position].span else None

    @property
    def all_assumptions(self) -> tuple[str, ...]:
        return (*self.assumptions, *self._executable[1], *self.derivation.all_assumptions)

    @cached_property
    def _named(self) -> list[tuple[Range, Owner]]:
        return list(from_symbols(self.image))

    @cached_property
    def has_symbols(self) -> bool:
        """Returns whether symbols name a good part of the code. A stripped file may still export a few."""
        named = sum(span.size for span in merged(span for span, _ in self._named))
        return named > 0 and named * _MOSTLY_UNNAMED >= sum(span.size for span in self.image.executable)

    @cached_property
    def functions(self) -> FunctionIndex:
        """Returns the functions: from the symbols, or else from the manifest's hints or a lift."""
        if self.has_symbols:
            return FunctionIndex(self._named)
        found = [(span, span.start) for span in self.manifest.functions] if self.manifest else []
        for function in self.program.all_functions() if self.program else ():
            found += [(span, function.address) for span in (*function.code, *function.literals)]
        names = self.image.function_names
        return FunctionIndex([*((span, unnamed(entry)) for span, entry in found if entry not in names), *self._named])

    @property
    def not_analysed(self) -> list[str]:
        if self.masking and self.key is None:
            return ["the masked code: without --key, only the stored bytes can be scanned, and no sealed ones"]
        if self.has_symbols or self.manifest or self.program:
            return []
        return [f"functions: the file has {'few' if self._named else 'no'} symbols, and {self.lift_failure}"]
