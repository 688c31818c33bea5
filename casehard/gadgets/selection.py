"""An auditor's questions about gadgets."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice

from casehard.image.elf import SHF_ALLOC
from casehard.model.errors import InputError
from casehard.model.gadgets import Ability, Ending, Gadget, Reason
from casehard.model.ranges import Range
from casehard.model.spelling import hint
from casehard.survey.architecture import pointer_size
from casehard.survey.subject import Subject

MOST_LISTED = 2_000_000
Test = Callable[[Gadget], bool]
_BYTE_RANGE = re.compile(r"([0-9a-f]{2})(?:-([0-9a-f]{2}))?")


@dataclass(frozen=True, kw_only=True)
class GadgetFilter:
    """A gadget must meet every field that is set. Of a sequence one is enough, but it needs all `abilities`."""

    endings: Sequence[str] = ()
    abilities: Sequence[str] = ()
    reasons: Sequence[str] = ()
    reachable: bool | None = None
    stitchable: bool | None = None
    unconfined_store: bool | None = None
    functions: Sequence[str] = ()  # with * and ? as in a shell
    ranges: Sequence[Range] = ()
    sections: Sequence[str] = ()
    text: str = ""
    regex: str = ""
    bad_bytes: bytes = b""  # that the pointer to the gadget must not hold

    def __post_init__(self) -> None:
        for given, known in ((self.endings, Ending), (self.abilities, Ability), (self.reasons, Reason)):
            for name in set(given).difference(known):
                raise InputError(f"unknown {known.__name__.lower()} {name!r}{hint(name, map(str, known))}")
        try:
            re.compile(self.regex)
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"{self.regex!r} is no regular expression: {error}") from error


def parse_bad_bytes(text: str) -> bytes:
    """Reads 00,0a or 000a or 0x00 0x0a or \\x00\\x0a, and ranges such as 00-1f."""
    words = re.split(r"[\s,|]+", re.sub(r"(?:\b0|\\)x", "", text.lower()))
    if any(_BYTE_RANGE.sub("", word) for word in words):
        raise InputError(f"{text!r} is not a list of bytes such as 00,0a or 00-1f")
    pairs = [(int(low, 16), int(high or low, 16)) for word in words for low, high in _BYTE_RANGE.findall(word)]
    return bytes(byte for pair in pairs for byte in range(min(pair), max(pair) + 1))


def _section_spans(subject: Subject, names: Sequence[str]) -> list[Range]:
    sections = [section for section in subject.image.sections if section.flags & SHF_ALLOC]
    for name in set(names).difference(section.name for section in sections):
        raise InputError(f"the image has no section {name!r}{hint(name, (section.name for section in sections))}")
    chosen = [section for section in sections if section.name in names]
    copies = [s.span.shifted(s.load_address - s.address) for s in chosen if s.load_address is not None]
    return [*(section.span for section in chosen), *copies]


def _within(spans: Sequence[Range]) -> Test:
    return lambda gadget: any(gadget.address in span for span in spans)


def _avoids(subject: Subject, bad_bytes: bytes) -> Test:
    """The test that a pointer to the gadget holds none of the bad bytes."""
    size, bad = pointer_size(subject.arch), frozenset(bad_bytes)

    def test(gadget: Gadget) -> bool:
        stretch = subject.stretch_at(gadget.address)
        thumb_bit = 1 if stretch and stretch.isa.name in ("thumb", "t32") else 0
        return bad.isdisjoint((gadget.address | thumb_bit).to_bytes(size, "little"))

    return test


def _in_functions(subject: Subject, patterns: Sequence[str]) -> Test:
    @cache
    def matches(name: str | None) -> bool:
        return name is not None and any(fnmatchcase(name, pattern) for pattern in patterns)

    names = {owner.name for _, owner in subject.functions.pieces()}
    if not any(map(matches, names)):
        raise InputError(f"the image has no function {patterns[0]!r}{hint(patterns[0], names)}")
    return lambda gadget: matches(gadget.function)


def select(subject: Subject, gadgets: Iterable[Gadget], wanted: GadgetFilter) -> Iterator[Gadget]:
    """The gadgets that meet the filter."""
    text, regex = " ".join(wanted.text.lower().split()), re.compile(wanted.regex, re.IGNORECASE)
    abilities = frozenset(wanted.abilities)
    candidates: list[tuple[object, Test]] = [
        (wanted.endings, lambda gadget: gadget.ending in wanted.endings),
        (abilities, lambda gadget: abilities.issubset(gadget.abilities)),
        (wanted.reasons, lambda gadget: gadget.reason in wanted.reasons),
        (wanted.reachable is not None, lambda gadget: gadget.reachable == wanted.reachable),
        (wanted.stitchable is not None, lambda gadget: gadget.stitchable == wanted.stitchable),
        (wanted.unconfined_store is not None, lambda gadget: gadget.unconfined_store == wanted.unconfined_store),
        (wanted.ranges, _within(wanted.ranges)),
        (wanted.sections, _within(_section_spans(subject, wanted.sections))),
        (text, lambda gadget: text in gadget.text.lower()),
        (wanted.regex, lambda gadget: bool(regex.search(gadget.text))),
        (wanted.bad_bytes, _avoids(subject, wanted.bad_bytes)),
    ]
    tests = [test for given, test in candidates if given]
    tests += [_in_functions(subject, wanted.functions)] if wanted.functions else []
    return (gadget for gadget in gadgets if all(test(gadget) for test in tests)) if tests else iter(gadgets)


def folded(gadgets: Iterable[Gadget]) -> list[Gadget]:
    """One gadget for each text and reason, so that a reachable one never hides behind one that is not."""
    groups: dict[tuple[str, Reason], list[Gadget]] = {}
    for gadget in gadgets:
        groups.setdefault((gadget.text, gadget.reason), []).append(gadget)
    for first, *rest in groups.values():
        first.duplicates = tuple(gadget.address for gadget in rest)
    return [group[0] for group in groups.values()]


def listed(gadgets: Iterable[Gadget]) -> tuple[Gadget, ...]:
    """All the gadgets, unless there are too many to keep."""
    found = tuple(islice(gadgets, MOST_LISTED + 1))
    if len(found) > MOST_LISTED:
        raise InputError(f"there are more than {MOST_LISTED:,} gadgets to list; filter them, or lower --depth")
    return found
