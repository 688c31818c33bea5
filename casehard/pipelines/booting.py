"""`boot-test`: boots an original and its hardened image for longer than `harden` does."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from casehard.emulation.boot_test.comparison import compare
from casehard.emulation.boot_test.original import boot_original, find_board
from casehard.model.errors import InputError
from casehard.model.options import CORTEX_M, Options
from casehard.model.ranges import merged
from casehard.pipelines.common import PathLike, Progress, open_subject
from casehard.reports.results import BootTest

_MOST_SEEDS, _MOST_LENGTH = 1000, 1000


def boot_test(
    original: PathLike,
    hardened: PathLike,
    options: Options,
    arguments: Sequence[str],
    seeds: int,
    length: float,
    progress: Progress,
) -> BootTest:
    if not (1 <= seeds <= _MOST_SEEDS and 0 < length <= _MOST_LENGTH):
        raise InputError(f"give 1 to {_MOST_SEEDS} seeds, and a length above 0 and up to {_MOST_LENGTH}")
    new = open_subject(hardened, options, trusts_manifest=True)
    manifest, names = new.manifest, (os.fspath(original), os.fspath(hardened))
    if manifest is None:
        raise InputError(f"{names[1]} has no manifest: give what `harden` wrote second, with its companion ELF file")
    if manifest.masking:
        raise InputError(f"{names[1]} is masked, and runs only under `casehard run`")
    if not (options.part or options.part_keys or options.facts):
        options = replace(options, part=manifest.part)
    base = new.image.loaded[0].start if options.base is None else options.base  # of a raw original
    old = open_subject(original, replace(options, base=base, arch=options.arch or new.arch))
    if old.is_rewritten:
        raise InputError(f"{names[0]} is hardened; give the original first")
    # The RAM that hardening was told of must be there, and more may be.
    given = replace(old.options, spare_ram=merged([*old.options.spare_ram, *manifest.memory.ram]))
    board = find_board(old.image, old.arch, given)
    if board is None or (old.arch in CORTEX_M and board.start != manifest.vectors.start):
        raise InputError(f"{names[1]} was not made from {names[0]}: their vector tables do not lie alike")
    progress("booting the original")
    booted = boot_original(old.image, replace(board, command_line=os.fsencode(" ".join(arguments))), seeds, length)
    progress("booting the hardened image")
    summary = compare(booted, new.image, manifest)
    return BootTest(*names, passed=summary.difference is None, summary=summary)
