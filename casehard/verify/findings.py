"""The rules that an image breaks, where it does, and what that leaves of the five properties."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

from casehard.image.image import Image
from casehard.isa.summary import InstructionSet
from casehard.model.findings import CORE_PROPERTIES, Finding, Property, Rule, Status, Verdict
from casehard.verify import rules
from casehard.verify.given import Given


def finding(rule: Rule, address: int, message: str, function: str = "", listing: tuple[str, ...] = ()) -> Finding:
    return Finding(rule.id, address, function, listing, message, rule.remedy, rule.breaks)


def verdict(
    name: Property, findings: Sequence[Finding], claimed: Status | None, conditions: tuple[str, ...] = ()
) -> Verdict:
    """Returns the verdict on one property. It fails if a finding breaks it, and otherwise holds on the conditions."""
    if any(name in found.breaks for found in findings):
        return Verdict(name, Status.FAILS, claimed)
    return Verdict(name, Status.CONDITIONAL if conditions else Status.HOLDS, claimed, conditions)


def judge(
    findings: Sequence[Finding],
    claims: Mapping[Property, Status],
    assumed: Mapping[Property, tuple[str, ...]] | None = None,
) -> tuple[Verdict, ...]:
    """Returns the verdict on each of the five properties.

    Each proof assumes the other four: registers are only as safe as control flow, stores and interrupts.
    """
    broken = [name for name in CORE_PROPERTIES if any(name in found.breaks for found in findings)]
    conditions = tuple(f"{name} is not attacked" for name in broken)
    each = {name: conditions + (assumed or {}).get(name, ()) for name in CORE_PROPERTIES}
    return tuple(verdict(name, findings, claims.get(name), texts) for name, texts in each.items())


class Findings:
    """Keeps the first message for each rule at each address."""

    def __init__(self, given: Given) -> None:
        self._given = given
        self.broken: dict[tuple[int, Rule], str] = {}
        self.excused = defaultdict[str, set[Rule]](set)  # what each function that is left out breaks

    def report(self, rule: Rule, address: int, message: str) -> None:
        """Notes a broken rule, unless it is a store of a privileged function."""
        if rule is not rules.UNCONFINED_STORE or not self._given.is_privileged(address):
            self.broken.setdefault((address, rule), message)

    def report_in_code(self, rule: Rule, address: int, message: str) -> None:
        """Notes what a walk has found. In code that is left out, that is no finding but the cost of leaving it out."""
        if not (names := self._given.left_out_as(address)):
            self.report(rule, address, message)
        for name in names:
            self.excused[name].add(rule)

    def listed(self, isa: InstructionSet, image: Image) -> list[Finding]:
        """Returns the findings by address, each with its function and with the instruction that `image` has there."""
        functions, names = sorted(self._given.manifest.functions), image.function_names
        found = []
        for (address, rule), message in sorted(self.broken.items(), key=lambda entry: (entry[0][0], entry[0][1].id)):
            position = bisect_right(functions, address, key=lambda span: span.start) - 1
            function, text = "", list[str]()
            if position >= 0 and address in functions[position]:
                function = names.get(functions[position].start, f"{functions[position].start:#010x}")
                code = image.read(address, isa.longest)
                known = isa.summarize(code)
                text = isa.listing(code[: known.size], address) if known else [f".byte {code[:2].hex(' ')}"]
            found.append(finding(rule, address, message, function, tuple(text)))
        return found
