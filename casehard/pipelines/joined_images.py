"""Files that hold several Cortex-M images, such as a bootloader, a radio stack and an application."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.isa.thumb.vectors import find_table, tables_of_other_images
from casehard.model.errors import RefusalError
from casehard.model.exempt import ExemptCode


def refuse_joined_images(image: Image, exempt: ExemptCode) -> None:
    """The lift knows one vector table, and would take another image's code for unused functions of the first."""
    first = find_table(image.number, image.loaded, [])
    if first is None:
        return
    others = (table.start for table in tables_of_other_images(image.number, image.loaded, first))
    if starts := [start for start in others if not exempt.is_external(start)]:
        places = ", ".join(f"{start:#010x}" for start in (first.start, *starts))
        remedy = "cut the application out, harden that with the rest named as external, and join the files again"
        raise RefusalError(starts[0], f"the file holds several images: their vector tables are at {places}", remedy)
