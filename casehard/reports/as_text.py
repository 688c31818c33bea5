"""Results for a terminal. Text from an image is never read as markup, and its control characters are escaped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from casehard.gadgets.census import GadgetCounts
from casehard.model.findings import Status
from casehard.reports.results import Attack, Demonstration, GadgetCensus, Hardening, Inspection, Result, Verification

_MOST_LISTED = 20
_COLOURS = {Status.HOLDS: "green", Status.CONDITIONAL: "yellow", Status.FAILS: "red"}


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _line(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def _list(console: Console, title: str, entries: Iterable[str]) -> None:
    for number, entry in enumerate(entries):
        if not number:
            console.print()
            _line(console, title, "bold")
        _line(console, f"  {entry}")


def _table(
    console: Console, headers: Sequence[str], rows: Iterable[Sequence[Text | str]], numbers: bool = False
) -> None:
    table = Table(box=None, pad_edge=False)
    for position, header in enumerate(headers):
        table.add_column(header, justify="right" if numbers and position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    console.print()
    console.print(table)


def _counts(console: Console, **columns: GadgetCounts) -> None:
    names = vars(next(iter(columns.values())))
    rows = ([name, *(str(getattr(counts, name)) for counts in columns.values())] for name in names)
    _table(console, ["Gadgets", *columns], rows, numbers=True)


def _properties(console: Console, result: Verification) -> None:
    rows = (
        [verdict.name, Text(verdict.status, _COLOURS[verdict.status]), "" if verdict.claimed else "not claimed"]
        for verdict in result.properties
    )
    _table(console, ["Property", "Status", ""], rows)
    conditions = dict.fromkeys(condition for verdict in result.properties for condition in verdict.conditions)
    _list(console, "Conditional on", conditions)


def _memory(result: Verification) -> list[str]:
    memory = result.memory
    if memory is None:
        return []
    spans = {"stack": memory.stack, "guard": memory.guard, "shadow": memory.shadow, "records": memory.records}
    lines = [f"{name:9}{span}" for name, span in spans.items() if span and span.size]
    return lines + [f"writable {span}" for span in result.writable]


def _verification(console: Console, result: Verification) -> None:
    _line(console, f"{result.image}: {'verified' if result.passed else 'NOT verified'}", "bold")
    _properties(console, result)
    lines = []
    for finding in result.findings[:_MOST_LISTED]:
        place = f" in {finding.function}" if finding.function else ""
        lines += [f"{finding.address:#010x} {finding.rule}{place}: {finding.message}"]
        lines += [*(f"    {text}" for text in finding.instructions), f"    remedy: {finding.remedy}"]
    if len(result.findings) > _MOST_LISTED:
        lines.append(f"and {len(result.findings) - _MOST_LISTED} more; --format json lists them all")
    _list(console, "Findings", lines)
    _list(console, "Memory", _memory(result))
    _list(console, "Assumed, from the manifest", result.assumptions)


def _hardening(console: Console, result: Hardening) -> None:
    outcome = (
        f"hardened with {', '.join(result.passes)}, and verified" if result.passes else "repacked, and unprotected"
    )
    _line(console, f"{result.image} -> {result.output}: {outcome}", "bold")
    _line(
        console,
        ", ".join([result.arch, *(f"{count} {name.replace('_', ' ')}" for name, count in result.counts.items())]),
    )
    growth = result.flash_after - result.flash_before
    _line(console, f"flash: {result.flash_before} -> {result.flash_after} bytes ({growth / result.flash_before:+.1%})")
    if result.passes:
        _properties(console, result.verification)
    _counts(console, before=result.gadgets_before, after=result.gadgets_after)
    _list(console, "Memory", _memory(result.verification))
    _list(console, "Assumed", result.assumptions)
    _list(console, "Notes", result.notes)


def _inspection(console: Console, result: Inspection) -> None:
    _line(console, f"{result.image}: {result.arch}{', already hardened' if result.hardened else ''}", "bold")
    _line(console, f"loads {', '.join(map(str, result.loaded))}")
    if result.vector_table:
        _line(console, f"{result.vector_table.size // 4} vectors at {result.vector_table.start:#010x}")
    functions = result.functions
    taken, doubtful = (
        sum(function.address_taken for function in functions),
        sum(not function.certain for function in functions),
    )
    size = sum(function.size for function in functions)
    _line(
        console, f"{len(functions)} functions in {size} bytes: {taken} may be called by pointer, {doubtful} may be data"
    )
    lines = [f"{entry.address:#010x} {entry.reason}; {entry.remedy}" for entry in result.obstacles]
    _list(console, "In the way of hardening", lines or ["nothing"])
    _list(console, "Assumed", result.assumptions)


def _census(console: Console, result: GadgetCensus) -> None:
    lines = (
        f"{gadget.address:#010x} {'reachable' if gadget.reachable else '-':9} {gadget.text}\n"
        for gadget in result.gadgets
    )
    console.file.writelines(lines)
    _counts(console, count=result.summary)


def _attack(console: Console, title: str, attack: Attack) -> None:
    ending = "no exit" if attack.status is None else f"exit status {attack.status}"
    _list(console, title, [*attack.output.splitlines(), f"[{ending}]"])


def _demonstration(console: Console, result: Demonstration) -> None:
    _hardening(console, result.hardening)
    if result.before is None or result.after is None:
        _list(
            console, "The attack", ["install qemu-system-arm to see the sample's buffer overflow run, and be stopped"]
        )
        return
    _attack(console, "The buffer overflow under QEMU, before hardening", result.before)
    _attack(console, "The same input, after hardening", result.after)


def render_text(result: Result, console: Console) -> None:
    match result:
        case Inspection():
            _inspection(console, result)
        case Verification():
            _verification(console, result)
        case GadgetCensus():
            _census(console, result)
        case Hardening():
            _hardening(console, result)
        case Demonstration():
            _demonstration(console, result)
