"""One verification under way, as each check sees it."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.model.manifest import Manifest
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
