"""Finds the code that a policy trusts in one image."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from fnmatch import filter as matching

from casehard.image.elf import STT_FUNC
from casehard.model.ranges import merged
from casehard.model.spelling import hint
from casehard.policies.policy import Trusted
from casehard.survey.functions import Owner
from casehard.survey.subject import Subject


class Trust:
    """The address ranges and entries that `[trusted]` stands for. `address in trust` tests an address."""

    def __init__(self, subject: Subject, trusted: Trusted) -> None:
        self.unmatched: list[tuple[str, str]] = []  # each key with its value, and a hint
        self._starts: dict[str, set[int]] = {}
        if trusted.functions or trusted.entries:
            aliases = (Owner(s.value & ~1, s.name) for s in subject.image.symbols if s.type == STT_FUNC and s.section)
            for owner in (*aliases, *(owner for _, owner in subject.functions.pieces())):
                self._starts.setdefault(owner.original_name, set()).add(owner.address)
        functions = self._addresses("functions", trusted.functions)
        spans = [span for span, owner in subject.functions.pieces() if owner.address in functions] if functions else []
        sections = {section.name for section in subject.image.sections}
        chosen = {name for pattern in trusted.sections for name in self._names("sections", pattern, sections)}
        spans += [section.span for section in subject.image.sections if section.name in chosen]
        for span in trusted.ranges:
            if not any(span.overlaps(stretch.span) for stretch in subject.stretches):
                self.unmatched.append((f"trusted.ranges: {span}", ""))
        self.spans = merged([*spans, *trusted.ranges])
        self.entries = self._addresses("entries", (entry for entry in trusted.entries if isinstance(entry, str)))
        self.entries |= {entry & ~1 for entry in trusted.entries if isinstance(entry, int)}

    def _names(self, key: str, pattern: str, known: Iterable[str]) -> list[str]:
        """The known names that match a pattern. One that matches none is noted in `unmatched`."""
        names = matching(known, pattern)
        if not names:
            self.unmatched.append((f"trusted.{key}: {pattern!r}", hint(pattern, known)))
        return names

    def _addresses(self, key: str, patterns: Iterable[str]) -> set[int]:
        names = (name for pattern in patterns for name in self._names(key, pattern, self._starts))
        return {address for name in names for address in self._starts[name]}

    def __contains__(self, address: int) -> bool:
        position = bisect_right(self.spans, address, key=lambda span: span.start) - 1
        return position >= 0 and address in self.spans[position]
