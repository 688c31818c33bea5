"""Reads a policy and those that it extends. Whatever is not understood is an error, so no slip weakens a gate."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from casehard.image import files
from casehard.model.assessment import Level
from casehard.model.errors import InputError, error_context
from casehard.model.exempt import ExemptCode
from casehard.model.findings import Property, Status, enclave_properties
from casehard.model.gadgets import DEFAULT_DEPTH
from casehard.model.options import DOMAINS, Options
from casehard.model.privileged import PointerArgument, PrivilegedCode
from casehard.model.spelling import hint
from casehard.model.tasks import Task, TaskRules
from casehard.policies import schema
from casehard.policies.explaining import built_in_text
from casehard.policies.features import domains_of, interface_of, system_of
from casehard.policies.lines import decode, with_lines
from casehard.policies.policy import BUILT_IN, Policy, Trusted, Waiver
from casehard.policies.schema.values import Table

MOST_EXTENDED = 32
_LONGEST_KEY = 64  # parts; the TOML parser takes quadratic time over them
_MOST_ERRORS = 10
_EXPECTED = {
    "list_type": "a list", "dict_type": "a table", "model_type": "a table", "string_type": "text",
    "bool_type": "true or false", "int_type": "a whole number", "date_type": "a date without quotes, as in 2030-01-31",
    "string_pattern_mismatch": "sixteen hexadecimal digits",
}  # fmt: skip


def _toml(text: str) -> dict[str, Any]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.partition("#")[0].count(".") > _LONGEST_KEY + 2 * (line.count(",") + line.count(" ") // 4):
            raise InputError(f"line {number} nests too deeply")
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError("the values nest too deeply") from error
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}") from error


def _tables(name: str = "", table: type[Table] = schema.Document) -> Iterator[tuple[str, list[str]]]:
    """Each table's dotted name and keys."""
    fields = {field.alias or key: field.annotation for key, field in table.model_fields.items()}
    yield name, list(fields)
    for key, annotation in fields.items():
        for kind in (annotation, *get_args(annotation)):
            if isinstance(kind, type) and issubclass(kind, Table):
                each = ".NAME" if get_origin(annotation) is dict else ""
                yield from _tables(f"{name}.{key}{each}".lstrip("."), kind)


def _unknown_key(table: str, key: str) -> str:
    """What to say of a key that its table does not have.

    A right key in the wrong table is a common slip, as a table runs on until the next one starts.
    """
    keys = dict(_tables())
    table = next(name for name in reversed(keys) if fnmatchcase(table, name.replace("NAME", "*")))
    homes = [f"under [{name}]" if name else "before the first table" for name in keys if key in keys[name]]
    return f"unknown key; it belongs {' or '.join(homes)}" if homes else f"unknown key{hint(key, keys[table])}"


def _describe(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, as the key and what is wrong with it."""
    place, kind = error["loc"], error["type"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place if part != "[key]")[1:]
    if kind == "extra_forbidden":
        problem = _unknown_key(".".join(part for part in place[:-1] if isinstance(part, str)), place[-1])
    elif kind == "missing":
        problem = f"missing; start the file with version = {schema.VERSION}" if key == "version" else "missing"
    elif kind in _EXPECTED:
        problem = f"expected {_EXPECTED[kind]}, not {error['input']!r:.40}"
    else:
        problem = error["msg"].removeprefix("Value error, ")
        problem = "unknown key" + problem.partition(repr(error["input"]))[2] if place[-1] == "[key]" else problem
    return f"{key:.120}: {problem}"


def _document(text: str) -> schema.Document:
    table = _toml(text)
    version = table.get("version", schema.VERSION)
    if type(version) is not int or version != schema.VERSION:
        raise InputError(f"version: this casehard reads version {schema.VERSION}, not {version!r:.20}")
    try:
        document = schema.Document.model_validate(table)
    except ValidationError as invalid:
        errors = sorted(invalid.errors(), key=lambda error: error["type"] == "missing")
        raise InputError("; ".join(map(_describe, errors[:_MOST_ERRORS]))) from invalid
    return document


def _read(name: str, folder: Path | None) -> tuple[Path | None, schema.Document]:
    """One policy's file, if it has one, and its document.

    A built-in name always wins, so no file can take its place.
    """
    if name in BUILT_IN:
        return None, _document(built_in_text(name))
    path = folder / name if folder else Path(name)
    if not os.path.lexists(path) and not path.suffix:
        raise InputError(f"{name!r} is neither a built-in policy nor a file{hint(name, BUILT_IN)}")
    data = files.read_bytes(path)
    with error_context(path):
        document = _document(decode(data))
    if document.target and document.target.key:
        document.target.key = str(path.parent / document.target.key)
    if document.target and document.target.linker_script:
        document.target.linker_script = str(path.parent / document.target.linker_script)
    for task in (document.enclaves.tasks or {}).values() if document.enclaves else ():
        task.image = str(path.parent / task.image)
    return path, document


def _chain(name: str, is_path: bool) -> tuple[list[Path], list[schema.Document]]:
    """The files that were read, and the documents from the most basic to the one that was named."""
    paths, documents = list[Path](), list[schema.Document]()
    following: str | None = f"./{name}" if is_path and name in BUILT_IN else name
    while following is not None:
        try:
            path, document = _read(following, paths[-1].parent if paths else None)
        except InputError as error:
            raise InputError(f"{paths[-1]}: extends: {error}" if paths else str(error)) from error
        if path and any(path.samefile(earlier) for earlier in paths):
            raise InputError(f"{paths[-1]}: extends: a cycle, {' -> '.join(map(str, [*paths, path]))}")
        if len(documents) > MOST_EXTENDED:
            raise InputError(f"{paths[0]}: extends: more than {MOST_EXTENDED} policies extend one another")
        paths += [path] if path else []
        documents.insert(0, document)
        following = document.extends
    return paths, documents


def _given(table: Table | dict[str, Any] | None) -> dict[str, Any]:
    return table.given() if isinstance(table, Table) else table or {}


def _overridden(documents: list[schema.Document], table: str) -> dict[str, Any]:
    """The keys of one table, where a policy's value replaces that of the one it extends."""
    return {key: value for document in documents for key, value in _given(getattr(document, table)).items()}


def _accumulated(documents: list[schema.Document], table: str) -> dict[str, tuple[Any, ...]]:
    """The lists in one table, where a policy's entries add to those of the one it extends."""
    lists: dict[str, tuple[Any, ...]] = {}
    for document in documents:
        for key, values in _given(getattr(document, table)).items():
            if not isinstance(values, tuple):
                continue
            values = [PointerArgument(**_given(value)) for value in values] if key == "arguments" else values
            lists[key] = tuple(dict.fromkeys((*lists.get(key, ()), *values)))
    return lists


def _task_rules(given: dict[str, Any]) -> TaskRules:
    if given.get("listed") == ():
        raise InputError("tasks.list: it is empty, so no task could start")
    given["listed"] = tuple(Task(**_given(task)) for task in given.get("listed", ()))
    return TaskRules(**given)


def _trust(documents: list[schema.Document]) -> tuple[Trusted, PrivilegedCode, ExemptCode]:
    """The three kinds of code under `[trusted]`. Privileged code is trusted by the scanner too."""
    given = _accumulated(documents, "trusted")
    exempt = ExemptCode(
        external=given.pop("external", ()),
        external_vectors=_overridden(documents, "trusted").get("external_vectors", False),
        unhardened=given.pop("unhardened", ()),
    )
    functions, arguments = given.pop("privileged", ()), given.pop("arguments", ())
    trusted = Trusted(**given | {"functions": (*given.get("functions", ()), *functions)})
    entries = tuple(entry for entry in trusted.entries if isinstance(entry, str) and functions)
    return trusted, PrivilegedCode(functions=functions, entries=entries, arguments=arguments), exempt


def load_policy(source: str | os.PathLike[str]) -> Policy:
    """Reads a built-in policy or a file, and merges in all that it extends."""
    name = os.fspath(source)
    paths, documents = _chain(name, is_path=not isinstance(source, str))
    with error_context(f"{name}: target"):
        options = Options(**_overridden(documents, "target"), **_overridden(documents, "harden"))
    with error_context(name):
        trusted, privileged, exempt = _trust(documents)
        tasks = _task_rules(_overridden(documents, "tasks"))
        sfi = interface_of([document.sfi for document in documents if document.sfi])
    part_keys = _overridden(documents, "part")
    options = replace(options, part_keys=part_keys, tasks=tasks, privileged=privileged, exempt=exempt, sfi=sfi)
    with with_lines(paths):
        options = replace(
            options,
            enclaves=system_of([document.enclaves for document in documents if document.enclaves]),
            domains=domains_of([document.domains for document in documents if document.domains]),
        )
    budgets = _overridden(documents, "gadgets")
    required, levels = _overridden(documents, "require"), _overridden(documents, "rules")
    if options.domains:  # the table asks for its pass and its property, so that no command passes it over
        options = replace(options, passes=_overridden(documents, "harden").get("passes", (DOMAINS,)))
        required.setdefault(Property.DOMAIN_ISOLATION, Status.CONDITIONAL)
    if options.enclaves:
        for wanted in enclave_properties(any(party.harden for party in options.enclaves.parties)):
            required.setdefault(wanted, Status.HOLDS)
    if trusted.entries and not (trusted.functions or trusted.sections or trusted.ranges):
        raise InputError(f"{name}: trusted.entries: there is no trusted code; list its functions, sections or ranges")
    return Policy(
        name=name,
        options=options,
        required={Property(key): Status(value) for key, value in required.items() if value != "any"},
        levels={key: Level(value) for key, value in levels.items() if value != "off"},
        forbidden=_accumulated(documents, "forbid").get("instructions", ()),
        trusted=trusted,
        depth=budgets.pop("depth", DEFAULT_DEPTH),
        budgets=budgets,
        growth=_overridden(documents, "growth"),
        proved_share=_overridden(documents, "prove").get("share"),
        waivers=tuple(Waiver(**_given(waiver)) for document in documents for waiver in document.waivers or ()),
        files=tuple(map(str, paths)),
    )
