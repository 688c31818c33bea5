"""Which core an image is for."""

from __future__ import annotations

from casehard.image import base_address, opaque, signed
from casehard.image.image import Image
from casehard.isa.thumb.vectors import find_table, read_vectors
from casehard.model.errors import InputError
from casehard.model.options import CORTEX_M
from casehard.model.ranges import ADDRESS_SPACE

_ARM = (*CORTEX_M, "arm")
WIDE_ARCHITECTURES = ("aarch64", "rv64")


def _why_unknown(image: Image) -> str:
    if container := signed.signed_container(image):
        return f"{container.reason}; {container.remedy}"
    largest = max(image.loaded, key=lambda span: span.size)
    data = image.read(largest.start, largest.size)
    if cause := opaque.compression(data) or opaque.randomness(data):
        return cause
    if (bases := base_address.estimate_base(data)) and not bases.lowest <= largest.start <= bases.highest:
        moved = f"the file loads at {largest.start:#010x}, but its vectors seem linked for {bases.base:#010x}"
        return f"{moved}: it was probably converted with a wrong base address"
    return "the file does not say which core it is for, and has no Cortex-M vector table; give --arch"


def _guess(image: Image) -> tuple[str, str]:
    """Returns the architecture, and what to say of it."""
    table = find_table(image.number, image.loaded, [])
    if image.format == "elf":
        return ("armv7m", "ARMv7-M or ARMv7E-M") if table or image.entry & 1 else ("arm", "an ARM in A32 state")
    # A table seems short where its handlers run from RAM.
    if table is None or (table.size < 16 and not base_address.handlers_at(image.read(table.start, 64))):
        raise InputError(_why_unknown(image))
    from casehard.parts.cortex_m_profile import infer_profile

    return infer_profile(image, [vector - 1 for vector in read_vectors(image.number, table, "armv7m").values()])


def needed_architecture(image: Image) -> str | None:
    """Returns the least core that the image plainly needs, or None if it does not show one."""
    if image.arch or image.format == "elf":
        return image.arch
    try:
        return "armv6m" if _guess(image)[0] == "armv6m" else "armv7m"
    except InputError:
        return None


def architecture(image: Image, given: str | None) -> tuple[str, list[str]]:
    """Returns the architecture, and what was assumed to tell it."""
    known = given or image.arch
    arch, core = (known, "") if known else _guess(image)
    if image.format == "elf" and arch not in (_ARM if image.arch in (None, *_ARM) else (image.arch,)):
        raise InputError(f"the file is for {image.arch or '32-bit ARM'}, not for {arch}")
    if arch not in WIDE_ARCHITECTURES and image.loaded[-1].end > ADDRESS_SPACE:
        raise InputError(f"the image reaches past the 32-bit addresses of {arch}")
    if known:
        return arch, []
    if image.format != "elf":
        return arch, [f"the core is {core} (--arch)"]
    return arch, [f"the core is {core}, since the file does not say (--arch)"]
