"""Results as JSON: the fields of the typed result, under a schema version."""

from __future__ import annotations

import json
from dataclasses import fields

from casehard.gadgets.census import Gadget
from casehard.model.ranges import Range
from casehard.reports.results import Result

SCHEMA = 1


def _plain(value: object) -> dict[str, object]:
    if isinstance(value, Range):
        return {"start": value.start, "size": value.size}
    members = {field.name: getattr(value, field.name) for field in fields(value)}  # type: ignore[arg-type]
    return members | {"code": value.code.hex(), "text": value.text} if isinstance(value, Gadget) else members


def render_json(result: Result) -> str:
    return json.dumps({"schema": SCHEMA, **_plain(result)}, default=_plain, indent=2) + "\n"
