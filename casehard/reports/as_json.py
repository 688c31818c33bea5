"""Results as JSON: the fields of the typed result, under a schema version."""

from __future__ import annotations

import json
from dataclasses import fields
from datetime import date
from functools import cache

from casehard.model.ranges import Range
from casehard.reports.results import COMMANDS, GadgetCensus, Result

SCHEMA = 1


@cache
def _stored_fields(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind) if field.metadata.get("stored", True))


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, date):
        return value.isoformat()
    return {"start": value.start, "size": value.size} if isinstance(value, Range) else _members(value)


def _members(value: object) -> dict[str, object]:
    kind: type = type(value)
    return {name: getattr(value, name) for name in _stored_fields(kind)}


def render_json(result: Result) -> str:
    document = {"schema": SCHEMA, "command": COMMANDS[type(result)], **_members(result)}
    if not isinstance(result, GadgetCensus):
        return json.dumps(document, default=_plain, indent=2) + "\n"
    # One gadget to a line suits grep, and the indenting encoder is several times slower.
    del document["gadgets"]
    encode = json.JSONEncoder(default=_plain, check_circular=False).encode
    rows = ",".join(f"\n    {encode(gadget)}" for gadget in result.gadgets)
    return f'{json.dumps(document, default=_plain, indent=2)[:-2]},\n  "gadgets": [{rows}\n  ]\n}}\n'
