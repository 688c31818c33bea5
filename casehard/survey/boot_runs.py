"""The boot test's runs of an original image, each of which is made only once."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from casehard.model.evidence import Evidence
from casehard.model.options import CORTEX_M, Options
from casehard.parts.image_file import ImageFile

if TYPE_CHECKING:
    from casehard.emulation.boot_test.original import OriginalBoot

_START_UP = 0.4  # of the boot test's time


class BootRuns:
    def __init__(self, file: ImageFile) -> None:
        self._image, self._arch, self._options = file.image, file.arch, file.options
        self._runs: list[OriginalBoot] = []

    def boot(self, options: Options) -> OriginalBoot | None:
        """Returns the runs under these options, if the image can be booted. Options for one board share them."""
        from casehard.emulation.boot_test.original import boot_original, find_board

        if (board := find_board(self._image, options.arch or self._arch, options)) is None:
            return None
        if all(known.board != board for known in self._runs):
            self._runs.append(boot_original(self._image, board))
        return next(known for known in self._runs if known.board == board)

    def evidence(self, options: Options) -> Evidence:
        """Returns what the boot test saw or, if the options leave that out, what start-up copies."""
        booted = self.boot(options) if options.boot_test else None
        return booted.evidence if booted else self.start_up

    @cached_property
    def start_up(self) -> Evidence:
        """Returns what a Cortex-M's start-up code copies or unpacks to RAM. No lift is whole without that."""
        from casehard.emulation.boot_test.original import boot_original, find_board

        board = find_board(self._image, self._arch, self._options) if self._arch in CORTEX_M else None
        seen = boot_original(self._image, board, seeds=1, length=_START_UP).evidence if board else Evidence()
        return Evidence(copies=seen.copies, pointers=seen.pointers)
