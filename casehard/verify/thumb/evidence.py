"""The image under verification, what has been established about it, and the findings so far."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field

from casehard.image.image import Image
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.text import disassemble
from casehard.model.findings import Finding, Rule
from casehard.model.manifest import Manifest, Routine
from casehard.model.ranges import Range


@dataclass
class Evidence:
    image: Image
    manifest: Manifest
    routines: dict[int, Routine] = field(default_factory=dict)
    writable: list[Range] = field(default_factory=list)
    resume_sites: dict[int, tuple[int, int]] = field(default_factory=dict)  # to the token's offset and value
    tokens: dict[int, tuple[int, int, frozenset[int]]] = field(default_factory=dict)  # function, slot, return slots
    resumed: set[int] = field(default_factory=set)
    table_targets: set[int] = field(default_factory=set)
    return_sites: set[int] = field(default_factory=set)
    walked: set[int] = field(default_factory=set)
    stray_stores: dict[int, Range] = field(default_factory=dict)
    configures_core: bool = False
    broken: dict[tuple[int, Rule], str] = field(default_factory=dict)

    def routine(self, name: str) -> Routine | None:
        return next((routine for routine in self.routines.values() if routine.name == name), None)

    def report(self, rule: Rule, address: int, message: str) -> None:
        self.broken.setdefault((address, rule), message)

    def findings(self) -> list[Finding]:
        functions, names = sorted(self.manifest.functions), self.image.function_names
        found = []
        for (address, rule), message in sorted(self.broken.items(), key=lambda entry: (entry[0][0], entry[0][1].id)):
            position = bisect_right(functions, address, key=lambda span: span.start) - 1
            function, text = "", list[str]()
            if position >= 0 and address in functions[position]:
                function = names.get(functions[position].start, f"{functions[position].start:#010x}")
                instruction = decode(self.image.read(address, 4))
                text = disassemble(instruction.code if instruction else self.image.read(address, 2), address)
            found.append(Finding(rule.id, address, function, tuple(text), message, rule.remedy, rule.breaks))
        return found
