"""Results as JSON: the fields of the typed result, under a schema version."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import fields
from datetime import date
from functools import cache
from json.encoder import encode_basestring_ascii
from operator import attrgetter

from casehard.model.gadgets import Gadget
from casehard.model.ranges import Range
from casehard.reports.results import COMMANDS, GadgetCensus, PlainResult, Result

SCHEMA = 1


@cache
def _stored_fields(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind) if field.metadata.get("stored", True))


def _plain(value: object) -> object:
    """What JSON holds for a value that it has no type for."""
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, date):
        return value.isoformat()
    return {"start": value.start, "size": value.size} if isinstance(value, Range) else _members(value)


def _members(value: object) -> dict[str, object]:
    kind: type = type(value)
    return {name: getattr(value, name) for name in _stored_fields(kind)}


def _gadget_rows(gadgets: Iterable[Gadget]) -> Iterator[str]:
    """One line of JSON for each gadget.

    Past its address, code and text, a gadget is like many others, so each such rest is encoded once.
    """
    shared = [name for name in _stored_fields(Gadget) if name not in ("address", "code", "text")]
    values_of = attrgetter(*shared)

    @cache
    def rest(values: tuple[object, ...]) -> str:
        return json.dumps(dict(zip(shared, values, strict=True)), default=_plain).removeprefix("{")

    lead = "\n   "
    for gadget in gadgets:
        code, text = gadget.code.hex(), encode_basestring_ascii(gadget.text)
        yield f'{lead} {{"address": {gadget.address}, "code": "{code}", "text": {text}, {rest(values_of(gadget))}'
        lead = ",\n   "


def render_json(result: Result | PlainResult) -> str:
    document = {"schema": SCHEMA, "command": COMMANDS[type(result)], **_members(result)}
    if not isinstance(result, GadgetCensus):
        return json.dumps(document, default=_plain, indent=2) + "\n"
    # One gadget to a line suits grep, and the indenting encoder is several times slower.
    del document["gadgets"]
    head = json.dumps(document, default=_plain, indent=2)[:-2]
    return "".join((head, ',\n  "gadgets": [', *_gadget_rows(result.gadgets), "\n  ]\n}\n"))
