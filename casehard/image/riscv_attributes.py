"""The instruction set that a RISC-V ELF file names, after the "RISC-V ELF psABI": attributes and e_flags."""

from __future__ import annotations

import re

from casehard.image.attributes import file_tags

_TAG_ARCH = 5
_EF_RVC, _EF_FLOAT_ABI, _EF_RVE = 1, 6, 8


def isa(section: bytes, bits: int, flags: int) -> str:
    """The file's ISA string.

    Where there is no usable Tag_RISCV_arch, the flags tell all but M and A, which are assumed.
    """
    _, texts = file_tags(section, b"riscv", lambda tag: tag % 2 == 0, lambda tag: tag % 2 == 1)
    named = texts.get(_TAG_ARCH, b"").lower()
    if re.fullmatch(rb"rv%d[a-z][a-z0-9_]{0,4096}" % bits, named):
        # After link-time optimisation, LLVM's tag may leave out the compressed instructions that the flags admit.
        is_incomplete = flags & _EF_RVC and not re.search(rb"^[^sxz]*c|zc[abdefm]", named)
        return named.decode() + ("_zca" if is_incomplete else "")
    floats = "fdq"[: (flags & _EF_FLOAT_ABI) >> 1]
    return f"rv{bits}{'e' if flags & _EF_RVE else 'i'}ma{floats}{'c' if flags & _EF_RVC else ''}"
