"""What keeps an image from being hardened before any pass has looked at it."""

from __future__ import annotations

from casehard.model import manifest
from casehard.model.errors import InputError, RefusalError
from casehard.model.options import SFI
from casehard.model.ranges import ADDRESS_SPACE
from casehard.pipelines.masking import require_consistent
from casehard.survey.subject import Subject

_AUDIT_IT = "audit it with `casehard gadgets` or `casehard check --policy audit`"
_NOT_REWRITTEN = {
    "arm": "the image is A32 code for an A-profile, R-profile or classic ARM core, not for a Cortex-M",
    "aarch64": "the image is a linked AArch64 image, not one for a Cortex-M",
}


def refuse_moving(subject: Subject) -> None:
    image = subject.image
    names = {section.name.lstrip("._") for section in image.sections}
    if "u_boot_list" in names and names & {"rel.dyn", "rela.dyn"}:
        reason = "the image is U-Boot, which moves itself to the top of RAM, and would leave the added code behind"
        reasons = filter(None, (reason, _NOT_REWRITTEN.get(subject.arch)))
        raise RefusalError(image.loaded[0].start, "; also, ".join(reasons), _AUDIT_IT)


def require_hardenable(subject: Subject) -> None:
    image, options = subject.image, subject.options
    start = image.loaded[0].start
    if SFI in options.passes:
        raise InputError(f"{image.name} is a linked image, and the pass {SFI} takes an AArch64 object (.o)")
    refuse_moving(subject)
    if subject.arch in _NOT_REWRITTEN:
        raise RefusalError(start, _NOT_REWRITTEN[subject.arch], _AUDIT_IT)
    if image.section(manifest.SECTION) or subject.has_enclaves:
        raise RefusalError(start, "casehard has already rewritten this image", "harden the original")
    for span in (*options.flash, *options.ram, *options.spare_flash, *options.spare_ram, *options.devices):
        if span.end > ADDRESS_SPACE:
            raise InputError(f"the range {span} reaches past 32-bit addresses")
    require_consistent(subject)
