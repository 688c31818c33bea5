"""The JSON that the page's scripts read.

Findings and gadgets are rows, whose strings are positions in one shared table; `lists.js` unpacks them.
Addresses are strings, since a JavaScript number cannot hold 64 bits.
"""

from __future__ import annotations

from casehard.model.assessment import Assessment, Level, PolicyFinding, Standing
from casehard.model.gadgets import Ability, Ending, Gadget, Reason
from casehard.reports.escaping import hex_address, printable
from casehard.reports.overview import Overview
from casehard.reports.page.memory_map import Bank, banks_of

_OUTCOMES = ("unreadable", "failing", "passing", "read")  # in the order of the table of images
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")

_Object = dict[str, object]


class _Numbering(dict[object, int]):
    """Gives each distinct value the next number."""

    def __missing__(self, value: object) -> int:
        self[value] = len(self)
        return self[value]


def outcome_of(image: Assessment, overview: Overview) -> str:
    if image.error is not None:
        return "unreadable"
    if overview.passed is None:
        return "read"
    return "passing" if image.passed else "failing"


def _size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.1f}".removesuffix(".0") + f" {_UNITS[power]}"


def _span(start: int, size: int) -> _Object:
    return {"first": hex_address(start), "last": hex_address(start + max(size - 1, 0)), "size": _size(size)}


def _bank(bank: Bank) -> _Object:
    """One memory of the picture, with each block's offset and size as shares of it."""
    length = bank.end - bank.start
    blocks = [
        _span(block.start, block.size)
        | {
            "name": printable(block.region.name) if block.region else "no region",
            "use": block.region.use if block.region else "gap",
            "depth": block.depth,
            "offset": round((block.start - bank.start) / max(length, 1), 4),
            "share": round(block.size / max(length, 1), 4),
        }
        for block in bank.blocks()
    ]
    memory = bank.memory
    # A region may overrun its memory. The heading still gives the memory's own bounds.
    heading = _span(bank.start, memory.size if memory else length)
    return heading | {"name": printable(memory.name) if memory else "Memory", "blocks": blocks}


def _urgency(finding: PolicyFinding) -> tuple[bool, bool, int]:
    return not finding.fails, finding.standing is Standing.WAIVED, list(Level).index(finding.level)


def _finding_row(finding: PolicyFinding, strings: _Numbering) -> list[object]:
    """A finding as the row that `lists.js` unpacks."""
    source = f"{finding.source.file}:{finding.source.line}" if finding.source else ""
    texts = finding.rule, finding.level, finding.standing, finding.function, finding.message, finding.remedy
    return [
        "" if finding.address is None else hex_address(finding.address),
        int(finding.fails),
        [strings[instruction] for instruction in finding.instructions],
        *(strings[text] for text in (*texts, source, finding.waiver or "")),
    ]


def _gadget_row(gadget: Gadget, strings: _Numbering, kinds: _Numbering) -> list[object]:
    """A gadget as the row that `lists.js` unpacks."""
    flags = gadget.reachable, gadget.return_site, gadget.unconfined_store, gadget.stitchable
    return [
        hex_address(gadget.address),
        gadget.code.hex(),
        [strings[instruction] for instruction in gadget.text.split("; ")],
        strings[gadget.function or ""],
        kinds[gadget.ending, gadget.abilities, gadget.reason, *flags],
        *map(hex_address, gadget.duplicates),
    ]


def _image(image: Assessment, outcome: str, strings: _Numbering, kinds: _Numbering) -> _Object:
    return {
        "name": printable(image.image),
        "outcome": outcome,
        "error": image.error and printable(image.error),
        "arch": image.arch and printable(image.arch),
        "sha256": image.sha256,
        "flash": None if image.flash is None else _size(image.flash),
        "properties": [
            [verdict.name, verdict.status, verdict.claimed, [strings[text] for text in verdict.conditions]]
            for verdict in image.properties
        ],
        "banks": [_bank(bank) for bank in banks_of(image.regions)],
        "counts": image.summary and vars(image.summary),
        "countsBefore": image.summary_before and vars(image.summary_before),
        "callable": image.callable and str(image.callable),
        "mitigations": [[strings[entry.name], entry.presence, strings[entry.evidence]] for entry in image.mitigations],
        "rulesApplied": len(image.rules),
        "failing": sum(finding.fails for finding in image.findings),
        "findings": [_finding_row(finding, strings) for finding in sorted(image.findings, key=_urgency)],
        "gadgets": [_gadget_row(gadget, strings, kinds) for gadget in image.gadgets],
        "notAnalysed": [strings[text] for text in image.not_analysed],
        "assumptions": [strings[text] for text in image.assumptions],
    }


def page_data(overview: Overview) -> _Object:
    strings, kinds = _Numbering(), _Numbering()
    ordered = sorted(overview.images, key=lambda image: _OUTCOMES.index(outcome_of(image, overview)))
    images = [_image(image, outcome_of(image, overview), strings, kinds) for image in ordered]
    return {
        "images": images,
        "strings": [printable(str(text)) for text in strings],
        "gadgetKinds": list(kinds),
        "endings": list(Ending),
        "abilities": list(Ability),
        "reasons": {reason: reason.sentence for reason in Reason},
        "rules": [[printable(rule.id), printable(rule.summary)] for rule in overview.rules.values()],
    }
