"""Merges the `[domains]`, `[enclaves]` and `[sfi]` tables of a policy, and of those that it extends, into the model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from casehard.model.domains import Domains, DomainTask, ServiceArgument
from casehard.model.enclaves import KERNEL, Buffer, Party, System, key_of
from casehard.model.errors import PolicyKeyError
from casehard.model.interface import CHECK, GRANT, RESULT, Crossing, Field, Interface, Pointer, Shape
from casehard.policies.schema import sfi
from casehard.policies.schema.domains import DomainsTable
from casehard.policies.schema.enclaves import EnclavesTable
from casehard.policies.schema.values import Table


def domains_of(tables: Sequence[DomainsTable]) -> Domains | None:
    """Merges `[domains]`. Domains and tasks add up by name. Any other key replaces the one that it inherits."""
    if not tables:
        return None
    given, memory, tasks = dict[str, Any](), dict[str, Any](), dict[str, Any]()
    for table in tables:
        own = table.given()
        memory |= own.pop("memory", {})
        tasks |= own.pop("tasks", {})
        given |= (own.pop("kernel").given() if "kernel" in own else {}) | own
    given["arguments"] = tuple(ServiceArgument(**argument.given()) for argument in given.get("arguments", ()))
    listed = tuple(DomainTask(name=name, **task.given()) for name, task in tasks.items())
    return Domains(tasks=listed, memory={name: tuple(spans) for name, spans in memory.items()}, **given)


def _add(given: dict[str, Any], table: Table | dict[str, Any]) -> None:
    """Merges a table into `given` key by key, so that a repeated enclave keeps its base's `accepts` or `harden`."""
    for key, value in (table.given() if isinstance(table, Table) else table).items():
        if isinstance(value, Table | dict):
            _add(given.setdefault(key, {}), value)
        else:
            given[key] = value


def system_of(tables: Sequence[EnclavesTable]) -> System | None:
    """Merges `[enclaves]`."""
    if not tables:
        return None
    given: dict[str, Any] = {"tasks": {}, "buffers": {}}
    for table in tables:
        _add(given, table)
    for key in ("monitor_flash", "monitor_ram", KERNEL):
        if key not in given:
            raise PolicyKeyError(key_of(key.replace("_", "-")), "missing")
    parties = [(KERNEL, given.pop(KERNEL)), *given.pop("tasks").items()]
    return System(
        parties=tuple(Party(name=name, **keys) for name, keys in parties),
        buffers=tuple(Buffer(name=name, **keys) for name, keys in given.pop("buffers").items()),
        **given,
    )


def _pointer(table: sfi.ResultTable, usual_action: str) -> Pointer:
    given = {"action": usual_action, **table.given()}
    return Pointer(position=given.pop("index", RESULT), **given)


def _crossing(name: str, table: sfi.CrossingTable, of_arguments: str, of_result: str) -> Crossing:
    """An entry or an import. `of_arguments` and `of_result` are the actions for pointers that name none."""
    pointers = [_pointer(argument, of_arguments) for argument in table.arguments or ()]
    pointers += [_pointer(table.result, of_result)] if table.result is not None else []
    return Crossing(name=name, pointers=tuple(pointers), stack_arguments=table.stack_arguments or 0)


def _import(name: str, table: sfi.CrossingTable) -> Crossing:
    """An import, which runs with the host's rights. So saying nothing of its pointers must not pass for having none."""
    if table.arguments is None:
        problem = "describe each pointer that it takes under `arguments`, or write `arguments = []` if it takes none"
        raise PolicyKeyError(("sfi", "imports", name), problem)
    return _crossing(name, table, CHECK, GRANT)


def _shape(name: str, table: sfi.TypeTable) -> Shape:
    return Shape(name=name, size=table.size, pointers=tuple(Field(**field.given()) for field in table.pointers or ()))


def interface_of(tables: Sequence[sfi.SfiTable]) -> Interface:
    """Merges `[sfi]`. Types, entries and imports add up by name."""
    given: dict[str, Any] = {"types": {}, "entries": {}, "imports": {}}
    for key, value in (pair for table in tables for pair in table.given().items()):
        given[key] = given[key] | value if isinstance(value, dict) else value
    return Interface(
        types=tuple(_shape(*pair) for pair in given.pop("types").items()),
        entries=tuple(_crossing(name, table, GRANT, CHECK) for name, table in given.pop("entries").items()),
        imports=tuple(_import(name, table) for name, table in given.pop("imports").items()),
        **given,
    )
