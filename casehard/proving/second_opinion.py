"""Code that angr's CFG finds in the original, and that neither the proof nor the address map knows."""

from __future__ import annotations

import io
import logging
from collections.abc import Sequence
from typing import Any

from casehard.image.image import Image
from casehard.model.ranges import Range, merged, without


def _project(original: Image, is_thumb: bool, entry: int) -> Any:
    import angr
    import archinfo

    data, segments = b"", []
    for span in original.loaded:
        segments.append((len(data), span.start, span.size))
        data += original.read(span.start, span.size)
    arch = archinfo.arch_from_id("ARMCortexM") if is_thumb else archinfo.ArchPcode("RISCV:LE:32:default")
    options = {"backend": "blob", "arch": arch, "segments": segments, "entry_point": entry}
    return angr.Project(io.BytesIO(data), main_opts=options | {"base_addr": segments[0][1]}, auto_load_libs=False)


def code_only_angr_finds(
    original: Image, is_thumb: bool, entries: Sequence[int], known: Sequence[Range]
) -> list[Range] | None:
    """The code that angr's CFG finds outside the `known` ranges, or None if angr fails.

    It starts from the same functions, and guesses further ones by their prologues.
    """
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        starts = [entry | 1 if is_thumb else entry for entry in entries]
        cfg = _project(original, is_thumb, starts[0]).analyses.CFGFast(
            function_starts=starts, force_complete_scan=False, force_smart_scan=False, data_references=False
        )
        blocks = [(node.addr & ~1, node.size or 0) for node in cfg.model.nodes() if not node.is_simprocedure]
    except Exception:  # an opinion that cannot be had changes no verdict, and angr's errors share no base
        return None
    finally:
        logging.disable(disabled)
    return without(merged(Range(start, start + size) for start, size in blocks if size), known)
