"""One verification under way, as each check sees it."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.model.manifest import Manifest, Routine
from casehard.model.options import Options
from casehard.verify import rules
from casehard.verify.facts import Facts
from casehard.verify.findings import Findings
from casehard.verify.given import Given


class Context:
    """What is `given`, the `facts` that have been established, and the `findings`.

    With no `options`, no code of the firmware is trusted or exempt.
    """

    def __init__(self, image: Image, manifest: Manifest, options: Options | None = None) -> None:
        self.given = Given(image, manifest, options or Options())
        self.facts = Facts()
        self.findings = Findings(self.given)
        self.image, self.manifest, self.report = image, manifest, self.findings.report

    def table_rows(self, name: str, width: int, count: int | None = None) -> list[tuple[int, list[int]]]:
        """Returns each row's address and words: `count` of them, or those before a row that starts with zero."""
        rows: list[tuple[int, list[int]]] = []
        address = self.given.hinted_address(name)
        while address is not None and len(rows) != count and (count is not None or self.image.number(address) != 0):
            words = [self.image.number(address + 4 * column) for column in range(width)]
            if None in words:
                self.report(rules.ALTERED_ROUTINE, address, f"{name} runs past the image")
                break
            rows.append((address, [word or 0 for word in words]))
            address += 4 * width
        return rows

    def looked_up_entries(self, lookup: Routine | None) -> set[int]:
        """Where the routine that searches the lookup table may lead."""
        if lookup is None:
            return set()
        if not lookup.parameters.get("enforced"):
            self.report(rules.UNCHECKED_CALL, lookup.address, "a call goes ahead although its target has no label")
        return {new & ~1 for _, (_, new) in self.table_rows("lookup_table", 2, lookup.parameters.get("count", 0))}

    def _resume_rows(self) -> list[tuple[int, list[int]]]:
        return self.table_rows("resume_table", 3) if self.facts.routine("resume") else []

    def read_resume_table(self) -> None:
        for row, (site, offset, token) in self._resume_rows():
            if self.facts.setjmp_sites.setdefault(site & ~1, (offset, token)) != (offset, token):
                self.report(rules.SETJMP_TOKEN, row, "a setjmp site has two rows")

    def report_unused_resume_rows(self) -> None:
        for row, (site, _, token) in self._resume_rows():
            if not self.facts.resumed_by[site & ~1]:
                self.report(rules.SETJMP_TOKEN, row, "the row names no call")
            elif self.facts.armed_by[token] != self.facts.resumed_by[site & ~1]:
                self.report(rules.SETJMP_TOKEN, row, "one token stands for two different frames")
