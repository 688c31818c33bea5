"""The keys and values of a policy file, version 1."""

from __future__ import annotations

import json
from typing import Any, Literal

from casehard.policies.schema.domains import DomainsTable
from casehard.policies.schema.enclaves import EnclavesTable
from casehard.policies.schema.firmware import HardenTable, PartTable, TargetTable, TasksTable, TrustedTable
from casehard.policies.schema.gate import ForbidTable, GadgetsTable, GrowthTable, ProveTable, WaiverTable
from casehard.policies.schema.sfi import SfiTable
from casehard.policies.schema.values import (
    LEVELLED,
    PROPERTIES,
    LevelledRule,
    PropertyName,
    Requirement,
    RuleLevel,
    Table,
    Text,
    optional,
)

VERSION = 1


def _keys(names: list[str]) -> dict[str, Any]:
    return {"propertyNames": {"enum": names}}


class Document(Table):
    """A casehard policy."""

    version: Literal[1]
    description: str = optional("For people.")
    extends: Text = optional("A built-in policy, or a file relative to this one.")
    target: TargetTable = optional("The part.")
    part: PartTable = optional("Facts about the part.")
    harden: HardenTable = optional("The passes.")
    tasks: TasksTable = optional("The tasks of a kernel.")
    sfi: SfiTable = optional("An AArch64 extension.")
    domains: DomainsTable = optional("Which task of a Cortex-M may write what.")
    enclaves: EnclavesTable = optional("A RISC-V kernel and its enclaves.")
    require: dict[PropertyName, Requirement] = optional(
        "The least status of each property.", json_schema_extra=_keys(PROPERTIES)
    )
    rules: dict[LevelledRule, RuleLevel] = optional(
        "The level of each of the scanner's rules.", json_schema_extra=_keys(LEVELLED)
    )
    trusted: TrustedTable = optional("Trusted code.")
    forbid: ForbidTable = optional("Forbidden instructions.")
    gadgets: GadgetsTable = optional("Gadget budgets.")
    growth: GrowthTable = optional("Limits on growth.")
    prove: ProveTable = optional("What prove must show.")
    waivers: list[WaiverTable] = optional("Accepted findings.")


def _without_defaults(node: Any) -> Any:
    """The schema without pydantic's defaults and titles. TOML has no null: a key is given, or it is not."""
    if not isinstance(node, dict):
        return node
    return {key: _without_defaults(value) for key, value in node.items() if key not in ("default", "title")}


def json_schema() -> str:
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"casehard policy, version {VERSION}"}
    return json.dumps(head | _without_defaults(Document.model_json_schema()), indent=2) + "\n"
