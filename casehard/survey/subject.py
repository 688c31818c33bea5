"""An image under study. Each analysis runs when something first asks for it."""

from __future__ import annotations

import os
from bisect import bisect_right
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from casehard.image import files
from casehard.image.image import Image
from casehard.isa.riscv import ecr
from casehard.model import enclaves, manifest
from casehard.model.errors import InputError, RefusalError
from casehard.model.evidence import Evidence
from casehard.model.findings import Finding
from casehard.model.manifest import Masking
from casehard.model.memory import BANK
from casehard.model.options import CORTEX_M, HARDENED, Options
from casehard.model.ranges import Range, merged
from casehard.parts import catalogue
from casehard.parts.fitting import fitted
from casehard.sealing.images import is_sealed
from casehard.sealing.keys import Key, read_key
from casehard.survey.architecture import Stretch, architecture, executable_memory, needed_architecture
from casehard.survey.declared import for_verifier, part_assumptions
from casehard.survey.functions import FunctionIndex, Owner, from_symbols, unnamed
from casehard.verify import rules, verifiers
from casehard.verify.own_map import declared_map
from casehard.verify.verdicts import Derivation, judge

if TYPE_CHECKING:
    from casehard.emulation.boot_test.original import OriginalBoot
    from casehard.rewriter.program import Program

_MOSTLY_UNNAMED = 4  # symbols cover less than a quarter of the code
_LARGEST_SETTINGS = 4096
_START_UP = 0.4  # of the boot test's time


def _around(span: Range) -> Range:
    return Range(span.start - BANK, span.end + BANK)


class Subject:
    """`trusts_manifest` takes flash and RAM from the manifest where the options give none."""

    def __init__(self, image: Image, options: Options, trusts_manifest: bool = False, key: Key | None = None) -> None:
        self.image, self._trusts_manifest, self._key = image, trusts_manifest, key
        self.options, of_part = fitted(options, image, lambda: needed_architecture(image))
        self.arch, self.assumptions = architecture(image, self.options.arch)
        self.assumptions += [*of_part, *image.assumptions]
        self._add_settings_to_flash()
        self._boots: list[OriginalBoot] = []
        self.lift_failure = "position-independent code cannot be lifted for an audit"
        if self.arch not in HARDENED:
            self.lift_failure = f"{self.arch} cannot be lifted"
        elif self.has_enclaves:
            self.lift_failure = "a kernel and its enclaves cannot be lifted as one"

    def _add_settings_to_flash(self) -> None:
        """Configuration words lie far from the code, where nobody lists flash."""
        listed = [*self.options.flash, *self.options.ram]
        small = (span for span in self.image.loaded[1:] if span.size <= _LARGEST_SETTINGS and self.options.flash)
        if settings := [span for span in small if not any(span.overlaps(_around(other)) for other in listed)]:
            self.options = replace(self.options, flash=[*self.options.flash, *settings])

    @staticmethod
    def parse(
        data: bytes,
        path: str,
        options: Options,
        trusts_manifest: bool = False,
        fallback_arch: str | None = None,
        guesses_base: bool = False,
    ) -> Subject:
        parts = catalogue.choices(options)
        fallback_base = 0 if options.arch and guesses_base else None
        if parts and parts[0].flash:
            fallback_base = parts[0].flash[0].start
        image = files.parse(data, path, raw_base=options.base, fallback_base=fallback_base)
        if options.arch is None and image.arch is None and not parts:
            options = replace(options, arch=fallback_arch)
        if options.entry is not None and image.format != "elf":
            image = replace(image, entry=options.entry)
        try:
            subject = Subject(image, options, trusts_manifest)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if options.base and image.format != "raw":
            subject.assumptions.append("the addresses in the file are right; --base is for raw images")
        return subject

    @cached_property
    def manifest(self) -> manifest.Manifest | None:
        section = self.image.section(manifest.SECTION) if self.arch in HARDENED else None
        found = manifest.Manifest.from_bytes(section.data) if section else None
        if found and found.arch != self.arch and not {found.arch, self.arch} <= set(CORTEX_M):
            raise InputError(f"the manifest is for {found.arch}, and the image for {self.arch}")
        return found

    @property
    def is_rewritten(self) -> bool:
        is_confined = bool(self.image.object_file and self.image.section(manifest.SECTION))
        return self.manifest is not None or is_confined or self.has_enclaves

    @property
    def has_enclaves(self) -> bool:
        return self.image.section(enclaves.SECTION) is not None

    @property
    def masking(self) -> Masking | None:
        return self.manifest.masking if self.manifest else None

    @cached_property
    def key(self) -> Key | None:
        """Of a masked image, where the options name one."""
        if self.masking is None or self._key or self.options.key is None:
            return self._key
        key = read_key(Path(self.options.key))
        if key.identifier != self.masking.key:
            raise InputError(f"{self.image.name} was masked with another key than {os.fspath(self.options.key)}")
        return key

    def require_key(self) -> None:
        if self.masking and self.key is None:
            raise InputError(f"{self.image.name} is masked; give its key with --key FILE")

    @cached_property
    def derivation(self) -> Derivation:
        if self.image.object_file:
            from casehard.verify.sfi import verifier

            return verifier.verify(self.image, self.image.object_file, self.options.sfi)
        if self.has_enclaves:
            from casehard.verify.enclaves import verifier as enclave_properties

            return enclave_properties.verify(self.image, self.options.enclaves)
        if self.manifest is None:
            rule, start = rules.NO_MANIFEST, self.image.loaded[0].start
            finding = Finding(rule.id, start, "", (), "the image has no manifest", rule.remedy, rule.breaks)
            return Derivation(judge([finding], {}), (finding,))
        memory = self.manifest.memory if self._takes_map else verifiers.own_map(self.image, self.manifest)
        hinted = replace(self.manifest, memory=declared_map(memory, self.options, self.arch))
        return (
            verifiers.verify_masked(self.image, hinted, self.key)
            if self.masking
            else verifiers.verify(self.image, hinted, self._for_verifier)
        )

    @cached_property
    def _for_verifier(self) -> Options:
        return for_verifier(self.options, self.image, self.manifest if self._takes_map else None)

    @property
    def _takes_map(self) -> bool:
        """Masked code shows no map of its own, and no protection rests on one."""
        return self._trusts_manifest or self.masking is not None

    @property
    def map_assumptions(self) -> list[str]:
        memory = self.derivation.memory
        if memory is None:
            return []
        otherwise = "the manifest" if self._takes_map else "the image's bytes"
        flash, ram = ("as given" if given else f"from {otherwise}" for given in (self.options.flash, self.options.ram))
        return [
            f"flash is {', '.join(map(str, memory.flash))} ({flash}), and cannot be written",
            f"RAM is {', '.join(map(str, memory.ram))} ({ram}), and no part of it mirrors another",
            *part_assumptions(self._for_verifier, memory, self.arch),
        ]

    def boot(self, options: Options) -> OriginalBoot | None:
        """The boot test's runs of this image. Options that describe the same board share them."""
        from casehard.emulation.boot_test.original import boot_original, find_board

        if (board := find_board(self.image, options.arch or self.arch, options)) is None:
            return None
        if all(known.board != board for known in self._boots):
            self._boots.append(boot_original(self.image, board))
        return next(known for known in self._boots if known.board == board)

    def evidence(self, options: Options) -> Evidence:
        booted = self.boot(options) if options.boot_test else None
        return booted.evidence if booted else self._first_values

    @cached_property
    def _first_values(self) -> Evidence:
        """What a Cortex-M's start-up code copies or unpacks to RAM. No lift is whole without that."""
        from casehard.emulation.boot_test.original import boot_original, find_board

        board = find_board(self.image, self.arch, self.options) if self.arch in CORTEX_M else None
        seen = boot_original(self.image, board, seeds=1, length=_START_UP).evidence if board else Evidence()
        return Evidence(copies=seen.copies, pointers=seen.pointers)

    @cached_property
    def program(self) -> Program | None:
        """The lift of an image that was not hardened. Without one, `lift_failure` says why."""
        if self.arch not in HARDENED or self.is_rewritten or self.image.position_independent:
            return None
        from casehard.rewriter.lifters import lift

        try:
            evidence = None if self.image.format == "elf" else self._first_values  # sections show what runs from RAM
            program = lift(self.image, self.arch, self.options.exempt, evidence)
        except RefusalError as refusal:
            self.lift_failure = f"it cannot be lifted ({refusal.reason})"
            return None
        self.lift_failure = "it cannot be lifted as firmware (the start-up code sets sp to no constant)"
        return program if program.initial_sp else None

    @cached_property
    def _executable(self) -> tuple[list[Stretch], list[str]]:
        if self.masking and self.key is None:
            stored = [] if is_sealed(self.image) else executable_memory(replace(self.image, isa=ecr.ISA), self.arch)[0]
            return stored, []
        unmasked = self.derivation.unmasked if self.masking else None
        return (executable_memory(unmasked, self.arch)[0], []) if unmasked else executable_memory(self.image, self.arch)

    @property
    def stretches(self) -> list[Stretch]:
        return self._executable[0]

    def stretch_at(self, address: int) -> Stretch | None:
        position = bisect_right(self.stretches, address, key=lambda stretch: stretch.start) - 1
        return self.stretches[position] if position >= 0 and address in self.stretches[position].span else None

    @property
    def all_assumptions(self) -> tuple[str, ...]:
        return (*self.assumptions, *self._executable[1], *self.map_assumptions, *self.derivation.assumptions)

    @cached_property
    def _named(self) -> list[tuple[Range, Owner]]:
        return list(from_symbols(self.image))

    @cached_property
    def has_symbols(self) -> bool:
        """A stripped file may still export a few names, which say nothing about the rest."""
        named = sum(span.size for span in merged(span for span, _ in self._named))
        return named > 0 and named * _MOSTLY_UNNAMED >= sum(span.size for span in self.image.executable)

    @cached_property
    def functions(self) -> FunctionIndex:
        """From the symbols, or else from the manifest's hints or a lift."""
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
