"""Builds the self-tests of mbedTLS, whose sources come from a crate."""

from __future__ import annotations

import subprocess
from pathlib import Path

from corpus.boards import BOARDS, Board
from corpus.build import firmware_stamp
from corpus.cache import made_once, stamp_of
from corpus.recipes import CACHE, FIRMWARE, crate
from corpus.toolchain import compile_command, defines, link_options

_HERE = Path(__file__).parent
_MODULES = """
    aes bignum ccm chacha20 chachapoly cipher cipher_wrap constant_time ctr_drbg ecp ecp_curves gcm hmac_drbg md oid
    platform_util poly1305 rsa rsa_internal sha1 sha256 sha512
"""


def _build_in(folder: Path, board: Board) -> None:
    root = crate("mbedtls-sys-auto", "2.28.15") / "vendor"
    sources = [_HERE / "self_tests.c", FIRMWARE / "count.c"]
    sources += [root / "library" / f"{module}.c" for module in _MODULES.split()]
    options = ["-O2", "-w", "-ffunction-sections", "-fdata-sections", f"-I{FIRMWARE}", f"-I{root}/include"]
    options += [f'-DMBEDTLS_CONFIG_FILE="{_HERE}/config.h"', *defines(board)]
    link = [*link_options(board), "-Wl,--wrap=main,-z,noexecstack,--no-warn-rwx-segments"]
    subprocess.run([*compile_command(board, "gcc"), *options, *sources, *link, "-o", folder / "full.elf"], check=True)
    subprocess.run([board.tool("strip"), folder / "full.elf", "-o", folder / "stripped.elf"], check=True)


def build(board: str) -> Path:
    """Returns the stripped ELF file. The unstripped build is full.elf beside it."""
    stamp = firmware_stamp() + stamp_of(_HERE.glob("*.*"))
    folder = CACHE / f"mbedtls-{stamp}" / board
    return made_once(folder, lambda work: _build_in(work, BOARDS[board])) / "stripped.elf"
