"""What keeps an image from being hardened before any pass has looked at it."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.isa.thumb.vectors import find_table, tables_of_other_images
from casehard.model import manifest
from casehard.model.errors import InputError, RefusalError
from casehard.model.exempt import ExemptCode
from casehard.model.options import MASKING, SFI
from casehard.model.ranges import ADDRESS_SPACE
from casehard.survey.subject import Subject

_AUDIT_IT = "audit it with `casehard gadgets` or `casehard check --policy audit`"
_MASKED_ACTIONS = ("halt", "semihost")
_NOT_REWRITTEN = {
    "arm": "the image is A32 code for an A-profile, R-profile or classic ARM core, not for a Cortex-M",
    "aarch64": "the image is a linked AArch64 image, not one for a Cortex-M",
}


def refuse_self_relocation(subject: Subject) -> None:
    """Refuses U-Boot, which moves itself when it starts."""
    image = subject.image
    names = {section.name.lstrip("._") for section in image.sections}
    if "u_boot_list" in names and names & {"rel.dyn", "rela.dyn"}:
        reason = "the image is U-Boot, which moves itself to the top of RAM, and would leave the added code behind"
        reasons = filter(None, (reason, _NOT_REWRITTEN.get(subject.arch)))
        raise RefusalError(image.loaded[0].start, "; also, ".join(reasons), _AUDIT_IT)


def require_hardenable(subject: Subject) -> None:
    """Raises the first reason against hardening the image with its options that shows without a lift."""
    image, options = subject.image, subject.options
    start = image.loaded[0].start
    if SFI in options.passes:
        raise InputError(f"{image.name} is a linked image, and the pass {SFI} takes an AArch64 object (.o)")
    refuse_self_relocation(subject)
    if subject.arch in _NOT_REWRITTEN:
        raise RefusalError(start, _NOT_REWRITTEN[subject.arch], _AUDIT_IT)
    if image.section(manifest.SECTION) or subject.has_enclaves:
        raise RefusalError(start, "casehard has already rewritten this image", "harden the original")
    for span in (*options.flash, *options.ram, *options.spare_flash, *options.spare_ram, *options.devices):
        if span.end > ADDRESS_SPACE:
            raise InputError(f"the range {span} reaches past 32-bit addresses")
    _require_fit_for_masking(subject)


def refuse_joined_images(image: Image, exempt: ExemptCode) -> None:
    """Refuses a file with several Cortex-M images, such as a bootloader and an application.

    The lift knows one vector table, and would take another image's code for unused functions of the first.
    """
    first = find_table(image.number, image.loaded, [])
    if first is None:
        return
    others = (table.start for table in tables_of_other_images(image.number, image.loaded, first))
    if starts := [start for start in others if not exempt.is_external(start)]:
        places = ", ".join(f"{start:#010x}" for start in (first.start, *starts))
        remedy = "cut the application out, harden that with the rest named as external, and join the files again"
        raise RefusalError(starts[0], f"the file holds several images: their vector tables are at {places}", remedy)


def _require_fit_for_masking(subject: Subject) -> None:
    """Raises InputError for options that do not go with masking, or that need it."""
    options = subject.options
    if MASKING not in options.passes:
        for flag, given in (("--masking", options.masking), ("--seal", options.seal), ("--key", options.key)):
            if given:
                raise InputError(f"{flag} needs --pass {MASKING}")
        return
    if others := [name for name in options.passes if name != MASKING]:
        raise InputError(f"{MASKING} cannot be combined with {others[0]}: give it as the only pass")
    if not options.reclaim:
        raise InputError(f"{MASKING} must overwrite the old code, which --no-reclaim would leave readable")
    if options.on_violation not in _MASKED_ACTIONS:
        raise InputError(f"--on-violation {options.on_violation} cannot run: the masked core halts on a violation")
    if subject.arch != "rv32":
        reason = f"{MASKING} is for RV32, and the image is for {subject.arch}"
        raise RefusalError(subject.image.loaded[0].start, reason, "choose the other passes")
