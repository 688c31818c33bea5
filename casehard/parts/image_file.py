"""Opens a file: its bytes become an image, and the user's options are fitted to that and to its part."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from casehard.image import files
from casehard.model import enclaves
from casehard.model.errors import InputError, error_context
from casehard.model.manifest import SECTION, Manifest, Masking
from casehard.model.options import CORTEX_M, HARDENED, Options
from casehard.parts import catalogue
from casehard.parts.architecture import architecture, needed_architecture
from casehard.parts.fitting import fitted, holds_settings


class ImageFile:
    """A file's bytes and what the user declares of them. It is parsed once, for the verifier and all other readers.

    `path` only names the file. `trusts_manifest` takes flash and RAM from the manifest where the options give none.
    `fallback_arch` stands in where nothing else names a core. With `guesses_base`, a raw image may load at 0.
    """

    def __init__(
        self,
        data: bytes,
        path: str,
        options: Options,
        trusts_manifest: bool = False,
        fallback_arch: str | None = None,
        guesses_base: bool = False,
    ) -> None:
        parts = catalogue.choices(options)
        fallback_base = 0 if options.arch and guesses_base else None
        if parts and parts[0].flash:
            fallback_base = parts[0].flash[0].start
        image = files.parse(data, path, raw_base=options.base, fallback_base=fallback_base)
        if options.arch is None and image.arch is None and not parts:
            options = replace(options, arch=fallback_arch)
        if options.entry is not None and image.format != "elf":
            image = replace(image, entry=options.entry)
        self.image, self.trusts_manifest = image, trusts_manifest
        with error_context(path):
            self.options, of_part = fitted(options, image, lambda: needed_architecture(image))
            self.arch, self.assumptions = architecture(image, self.options.arch)
            self._add_settings_to_flash()
        self.assumptions += [*of_part, *image.assumptions]
        if options.base and image.format != "raw":
            self.assumptions.append("the addresses in the file are right; --base is for raw images")

    def _add_settings_to_flash(self) -> None:
        """Counts configuration words as flash. They lie far from the code, where nobody lists any."""
        listed = [*self.options.flash, *self.options.ram]
        settings = [span for span in self.image.loaded[1:] if holds_settings(span, listed)]
        if settings and self.options.flash:
            self.options = replace(self.options, flash=[*self.options.flash, *settings])

    @cached_property
    def manifest(self) -> Manifest | None:
        section = self.image.section(SECTION) if self.arch in HARDENED else None
        found = Manifest.from_bytes(section.data) if section else None
        if found and found.arch != self.arch and not {found.arch, self.arch} <= set(CORTEX_M):
            raise InputError(f"the manifest is for {found.arch}, and the image for {self.arch}")
        return found

    @property
    def is_rewritten(self) -> bool:
        is_confined = bool(self.image.object_file and self.image.section(SECTION))
        return self.manifest is not None or is_confined or self.has_enclaves

    @property
    def has_enclaves(self) -> bool:
        return self.image.section(enclaves.SECTION) is not None

    @property
    def masking(self) -> Masking | None:
        return self.manifest.masking if self.manifest else None
