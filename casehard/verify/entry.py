"""The one way into the verifier. It picks the checks for each kind of image, and imports only those.

docs/verifier.md says what they trust.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from casehard.image.image import Image
from casehard.model.errors import InputError
from casehard.model.manifest import Manifest
from casehard.model.memory import MemoryMap
from casehard.model.options import CORTEX_M, DOMAINS, RISC_V, Options
from casehard.model.ranges import common, merged
from casehard.parts import catalogue
from casehard.parts.fitting import fitted
from casehard.parts.image_file import ImageFile
from casehard.sealing.keys import Key
from casehard.verify import driver, rules
from casehard.verify.agreement import as_programmed
from casehard.verify.context import Context
from casehard.verify.findings import finding, judge
from casehard.verify.memory_map import declared_map, from_bytes, map_assumptions
from casehard.verify.results import Derivation, Judgement, Requirements


def verify(
    file: ImageFile, required: Requirements | None = None, key: Key | None = None, keeps_states: bool = False
) -> Judgement:
    """Derives the properties of a file from its bytes, and compares them with those that are `required`.

    With no `required`, it compares them with the image's own claims. `key` opens a masked image. `keeps_states` fills
    in `Derivation.states`, for firmware with the five properties.
    """
    derivation = as_programmed(file, lambda image: _derive(file, image, key, keeps_states))
    return Judgement.of(derivation, file.image.loaded[0].start, required)


def _derive(file: ImageFile, image: Image, key: Key | None, keeps_states: bool) -> Derivation:
    if image.object_file:
        from casehard.verify.sfi import verifier as sfi

        return sfi.verify(image, image.object_file, file.options.sfi)
    if file.has_enclaves:
        from casehard.verify.enclaves import verifier as enclaves

        return enclaves.verify(image, file.options.enclaves)
    if (manifest := file.manifest) is None:
        findings = (finding(rules.NO_MANIFEST, image.loaded[0].start, "the image has no manifest"),)
        return Derivation(judge(findings, {}), findings)
    # Masked code shows no map of its own, and no protection rests on one.
    takes_map = file.trusts_manifest or manifest.masking is not None
    options = _with_part(file.options, image, manifest if takes_map else None)
    hinted = manifest.memory if takes_map else _own_map(image, manifest)
    if part := file.options.facts:  # the part bears its own mirrors out, and each is checked against it
        mirrors = common(manifest.memory.devices, part.aliases(part.ram))
        hinted = replace(hinted, devices=tuple(merged([*hinted.devices, *mirrors])))
    takes_devices = takes_map and not (file.options.devices or file.options.facts)
    if file.arch in CORTEX_M and not takes_devices:
        from casehard.verify.thumb.devices import borne_out

        hinted = borne_out(image, manifest, hinted, file.options)
    memory = declared_map(hinted, file.options, file.arch)
    derivation = _derive_firmware(image, replace(manifest, memory=memory), options, key, keeps_states)
    source = "the manifest" if takes_map else "the image's bytes"
    return replace(derivation, map_assumptions=tuple(map_assumptions(memory, options, file.arch, source)))


def _derive_firmware(
    image: Image, manifest: Manifest, options: Options, key: Key | None, keeps_states: bool
) -> Derivation:
    if manifest.masking:
        from casehard.verify.masked import verifier as masked

        return masked.verify(image, manifest, key) if key else masked.without_key(image, manifest)
    context = Context(image, manifest, options)
    context.facts.states = {} if keeps_states else None
    if manifest.arch in RISC_V:
        from casehard.verify.riscv.architecture import RiscV
        from casehard.verify.riscv.shortcuts import RiscVShortcuts

        return driver.verify(RiscV(context), RiscVShortcuts(context), options)
    if DOMAINS in manifest.passes:
        from casehard.verify.thumb.domains import verifier as domains

        return domains.verify(image, manifest, options)
    from casehard.verify.thumb.architecture import CortexM
    from casehard.verify.thumb.shortcuts import ThumbShortcuts

    return driver.verify(CortexM(context), ThumbShortcuts(context), options)


def _own_map(image: Image, manifest: Manifest) -> MemoryMap:
    """Returns the memory map that the image's own bytes show."""
    if manifest.arch in RISC_V:
        from casehard.verify.riscv import trusted

        return trusted.own_map(image, manifest)
    if DOMAINS in manifest.passes:  # what is writable is for the policy to say
        return from_bytes(image, manifest.memory, ())
    from casehard.verify.thumb import boot

    return boot.own_map(image, manifest)


def _with_part(options: Options, image: Image, hints: Manifest | None) -> Options:
    """Returns the options, with the part's ROM as external code.

    Whoever takes the memory map from the manifest also takes the part that it names, from `hints`. A part that
    contradicts the image is ignored: its ROM may lie where the true part shows RAM or the image's own code.
    """
    if options.facts is None and hints and hints.part and hints.part in catalogue.names():
        with suppress(InputError):
            named = Options(facts=catalogue.named(hints.part), flash=hints.memory.flash, ram=hints.memory.ram)
            named, _ = fitted(named, image, lambda: hints.arch)
            options = replace(options, facts=named.facts, exempt=replace(options.exempt, rom=named.exempt.rom))
    return replace(options, exempt=options.exempt.with_external(options.exempt.rom))
