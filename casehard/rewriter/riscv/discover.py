"""What the search for functions adds on RISC-V."""

from __future__ import annotations

from casehard.image.elf import SHF_EXECINSTR
from casehard.model.ranges import ADDRESS_SPACE, align_up
from casehard.rewriter.lifting.discover import Discovery
from casehard.rewriter.lifting.walk import Problem


class RiscVDiscovery(Discovery):
    def run(self) -> None:
        """Also tries every pointer into code that is copied to RAM.

        That code lies apart from the rest, and no bit tells a pointer to it from one to data.
        """
        code = (section for section in self._image.sections if section.flags & SHF_EXECINSTR)
        copies = [section.span for section in code if section.load_address not in (None, section.address)]
        while True:
            super().run()
            count = len(self._explorer.bodies)
            pointers = sorted(at for span in copies for at in self.mentioned if at in span and at % 2 == 0)
            self._try(address for address in pointers if self._is_free(address))
            if len(self._explorer.bodies) == count:
                return

    def unexplained(self) -> dict[int, Problem]:
        """Leaves out tables of small numbers behind the code, some of which decode as instructions."""

        def is_number(address: int) -> bool:
            """Returns whether the word is small. As code it would be a 16-bit instruction, then zeros that trap."""
            word = self._image.number(address) or 0
            return 0 < word < 1 << 16 and word & 3 != 3

        def is_table(entry: int, problem: Problem) -> bool:
            """Returns whether these are numbers. One that ends in binary 11 could be code, so another must show it."""
            words = range(entry, problem.address + 1, 4)
            are_small = all((self._image.number(address) or 0) < 1 << 16 for address in words)
            return is_number(problem.address) or (are_small and any(map(is_number, words)))

        found = super().unexplained().items()
        return {entry: problem for entry, problem in found if self._has_prologue(entry) or not is_table(entry, problem)}

    def _collect_constants(self) -> None:
        """Also collects 64-bit words, if the image lies above 4 GB."""
        super()._collect_constants()
        for span in self._image.loaded:
            places = range(align_up(span.start, 4), span.end - 7, 4) if span.end > ADDRESS_SPACE else ()
            self.mentioned.update(self._image.number(at, 8) or 0 for at in places if at not in self._explorer.code)
