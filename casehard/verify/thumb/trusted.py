"""Checks the manifest's memory map, and each trusted routine against its listing."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import combinations

from casehard.isa.instruction import EncodingError
from casehard.isa.thumb import mpu, system
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.operands import WORD
from casehard.model.manifest import Routine
from casehard.model.ranges import Range, covered
from casehard.verify import rules
from casehard.verify.thumb import routines
from casehard.verify.thumb.evidence import Evidence


def check_memory_map(evidence: Evidence) -> None:
    image, memory, vectors = evidence.image, evidence.manifest.memory, evidence.manifest.vectors

    def require(condition: object, message: str) -> None:
        if not condition:
            evidence.report(rules.MEMORY_MAP, vectors.start, message)

    require(all(covered(span, memory.flash) for span in image.loaded), "the image loads bytes outside flash")
    require(vectors.size >= 8 and covered(vectors, image.loaded), "the vector table is not in the image")
    require(image.number(vectors.start) == memory.stack.end, "the first sp is not the top of the stack")
    require(
        memory.stack.start % 4 == memory.stack.end % 4 == memory.shadow_distance % 4 == 0, "the stack is not aligned"
    )
    require(
        not any(ram.overlaps(other) for ram in memory.ram for other in (*memory.flash, system.PRIVATE_BUS)),
        "RAM overlaps flash or the system registers",
    )
    in_ram = [memory.stack, *(span for span in (memory.shadow, memory.records) if span)]
    require(all(covered(span, memory.ram) for span in in_ram if span.size), "the stack or its shadow lies outside RAM")
    require(
        not any(first.overlaps(second) for first, second in combinations([memory.stack, *memory.protected], 2)),
        "the stack and the protected memory overlap",
    )
    least_records = routines.RECORDS_HEADER + routines.RECORD_SIZE + routines.FRAME_COPY_SIZE
    records = memory.records
    require(
        not records or (records.size >= least_records and records.start % 4 == 0),
        "the records cannot hold one exception",
    )
    start = image.loaded[0].start
    another_reset = vectors.start != start and (reset := image.number(start + 4) or 0) & 1 and image.read(reset - 1, 2)
    require(not another_reset, "the image starts with another vector table")
    require(not memory.shadow or memory.shadow.size == memory.stack.size, "the shadow is not as large as the stack")
    require(
        not memory.guard or (memory.guard.end == memory.stack.start and memory.guard.size >= 256),
        "the guard is not just below the stack",
    )


def _required_parameters(evidence: Evidence, routine: Routine) -> dict[str, int]:
    """The values that the memory map dictates."""
    memory, nothing = evidence.manifest.memory, Range(-1, -1)
    shadow, records = memory.shadow or nothing, memory.records or nothing
    required = {
        "stack_start": memory.stack.start,
        "stack_top": memory.stack.end,
        "shadow_distance": memory.shadow_distance & WORD if memory.shadow else -1,
        "records": records.start,
        "records_end": records.end,
        "generation": mpu.generation(evidence.manifest.arch),
    }
    if routine.name == "restart" or routine.parameters.get("shadow_end"):
        required |= {"shadow_start": shadow.start, "shadow_end": shadow.end}
    return required


def _check_routine(evidence: Evidence, routine: Routine, symbols: dict[Hashable, int]) -> None:
    required = _required_parameters(evidence, routine)
    for name, value in routine.parameters.items():
        if required.get(name, value) != value:
            evidence.report(
                rules.ALTERED_ROUTINE,
                routine.address,
                f"{name} of routine {routine.name} disagrees with the memory map",
            )
    try:
        expected = Block(routines.routine(routine.name, routine.parameters)).encode(routine.address, symbols)
    except (KeyError, EncodingError):
        evidence.report(
            rules.ALTERED_ROUTINE, routine.address, f"the manifest does not describe a valid routine {routine.name}"
        )
        return
    actual = evidence.image.read(routine.address, len(expected))
    for offset in range(0, len(expected), 2):
        if actual[offset : offset + 2] != expected[offset : offset + 2]:
            evidence.report(
                rules.ALTERED_ROUTINE, routine.address + offset, f"routine {routine.name} differs from its listing"
            )
            return


def check_routines(evidence: Evidence) -> None:
    hints = evidence.manifest.routines
    symbols: dict[Hashable, int] = {routine.name: routine.address for routine in hints}
    if len(symbols) < len(hints):
        evidence.report(rules.ALTERED_ROUTINE, evidence.manifest.vectors.start, "the manifest names a routine twice")
    for routine in hints:
        if routine.name not in (*routines.TABLES, *routines.ALIASES):
            evidence.routines[routine.address] = routine
            _check_routine(evidence, routine, symbols)


def hinted_address(evidence: Evidence, name: str) -> int | None:
    """Where a table or an alias lies. The routine that uses it has been checked against the same address."""
    return next((routine.address for routine in evidence.manifest.routines if routine.name == name), None)


def table_rows(evidence: Evidence, name: str, width: int, count: int | None = None) -> list[tuple[int, list[int]]]:
    """Each row's address and words: `count` of them, or those before a row that starts with zero."""
    rows: list[tuple[int, list[int]]] = []
    address = hinted_address(evidence, name)
    while address is not None and len(rows) != count and (count is not None or evidence.image.number(address) != 0):
        words = [evidence.image.number(address + 4 * column) for column in range(width)]
        if None in words:
            evidence.report(rules.ALTERED_ROUTINE, address, f"{name} runs past the image")
            break
        rows.append((address, [word or 0 for word in words]))
        address += 4 * width
    return rows
