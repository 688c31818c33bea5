"""Makes a Unicorn engine, whose own interface has no types."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from unicorn import unicorn_const

_UNICORN: Any = import_module("unicorn")
Fault: type[Exception] = _UNICORN.UcError


def emulator(is_riscv: bool) -> Any:
    """Returns an RV32 core or a Cortex-M, with no memory."""
    if is_riscv:
        return _UNICORN.Uc(unicorn_const.UC_ARCH_RISCV, unicorn_const.UC_MODE_RISCV32)
    return _UNICORN.Uc(unicorn_const.UC_ARCH_ARM, unicorn_const.UC_MODE_THUMB | unicorn_const.UC_MODE_MCLASS)
