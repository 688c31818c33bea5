"""Reads JSON reports back, as baselines and for comparison."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any

from casehard.model.assessment import Assessment
from casehard.model.errors import InputError
from casehard.model.text import open_text
from casehard.reports.as_json import SCHEMA


def is_report(data: bytes) -> bool:
    """Whether a file starts as a JSON object does, in any of the encodings that a shell's `>` may write."""
    return re.match(r'\s*{\s*["}]', open_text(data).read(256)) is not None


def _verified(report: Any) -> Any:
    """The verifier's part of a report. Those of release 0.1 lack `callable`."""
    return {key: report[key] for key in ("image", "passed", "properties")} | {"callable": report.get("callable")}


def _images(report: Any) -> Any:
    """Each image's part of a report, in the fields of an Assessment."""
    match report["command"]:
        case "check":
            return report["images"]
        case "gadgets":
            whole = report["selected"] is None
            listed = [gadget | {"code": bytes.fromhex(gadget["code"])} for gadget in report["gadgets"] if whole]
            rest = {"passed": True, "gadgets": listed, "callable": report.get("callable")}
            return [{key: report[key] for key in ("image", "arch", "summary")} | rest]
        case "verify":
            return [_verified(report)]
        case "harden" if report["check"]:
            return report["check"]["images"]
        case "harden":
            sizes = {"arch": report["arch"], "flash": report["flash_after"], "summary": report["gadgets_after"]}
            return [_verified(report["verification"]) | sizes]
    raise InputError("only the reports of check, gadgets, verify and harden can be compared")


def _with_duplicates(image: Assessment) -> Assessment:
    """The image, with the gadgets that `--fold` had merged listed one by one."""
    copies = (replace(g, address=at, duplicates=()) for g in image.gadgets for at in (g.address, *g.duplicates))
    return replace(image, gadgets=tuple(copies))


def read_report(data: bytes, path: str) -> tuple[str, list[Assessment]]:
    """The command that wrote a JSON report, and its images."""
    from pydantic import TypeAdapter, ValidationError

    try:
        report = json.load(open_text(data, errors="strict"))
        if not isinstance(report, dict) or not {"schema", "command"} <= report.keys():
            raise InputError("this is no JSON report of casehard; write one with --format json")
        if report["schema"] != SCHEMA:
            raise InputError(f"the report has schema {report['schema']!r:.20}; this casehard reads {SCHEMA}")
        images = TypeAdapter(list[Assessment]).validate_python(_images(report))
        return report["command"], [_with_duplicates(image) for image in images]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{path}: the report is damaged at {place}: {first['msg']}") from invalid
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{path}: the report is damaged: {error!r:.120}") from error
