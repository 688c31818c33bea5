"""Results for a terminal. Text from an image is never read as markup, and its control characters are escaped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from casehard.model.assessment import Assessment, Level, PolicyFinding, Standing, WaiverState, WaiverUse
from casehard.model.findings import Status, Verdict
from casehard.model.gadgets import CallableCode, Gadget, GadgetCounts, Reason
from casehard.reports import results
from casehard.reports.escaping import hex_address, printable
from casehard.reports.glance import at_a_glance
from casehard.reports.overview import counted, headline

_MOST_LISTED = 20
_MOST_NOTES = 5
_COLOURS = {Status.HOLDS: "green", Status.CONDITIONAL: "yellow", Status.FAILS: "red"}


def _line(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def _titled(console: Console, title: str, entries: Iterable[str]) -> None:
    """Prints a title and its entries, or nothing if there are none."""
    for number, entry in enumerate(entries):
        if not number:
            console.print()
            _line(console, title, "bold")
        console.file.write(f"  {printable(entry)}\n")


def _table(
    console: Console, headers: Sequence[str], rows: Iterable[Sequence[Text | str]], numbers: bool = False
) -> None:
    """Prints a table. With `numbers`, all columns but the first are aligned to the right."""
    grid = Table(box=None, pad_edge=False)
    for position, header in enumerate(headers):
        grid.add_column(header, justify="right" if numbers and position else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    console.print()
    console.print(grid)


def _counts(console: Console, **columns: GadgetCounts) -> None:
    names = vars(next(iter(columns.values())))
    rows = ([name, *(str(getattr(counts, name)) for counts in columns.values())] for name in names)
    _table(console, ["Gadgets", *columns], rows, numbers=True)


def _callable(console: Console, code: CallableCode | None) -> None:
    _titled(console, "Callable through a changed pointer", [str(code)] if code else [])


def _sides(title: str, counts: GadgetCounts, with_key: GadgetCounts | None) -> dict[str, GadgetCounts]:
    """The columns for one image's gadget counts: two for a masked image, and otherwise one."""
    return {"without the key": counts, "with the key": with_key} if with_key else {title: counts}


def _properties(console: Console, verdicts: Sequence[Verdict], unasked: str = "not claimed") -> None:
    rows = ((v.name, Text(v.status, _COLOURS[v.status]), "" if v.claimed else unasked) for v in verdicts)
    _table(console, ["Property", "Status", ""], rows)
    _titled(console, "Conditional on", dict.fromkeys(text for verdict in verdicts for text in verdict.conditions))


def _and_more(total: int, shown: int) -> list[str]:
    return [f"and {total - shown:,} more; --format json lists them all"] if total > shown else []


def _finding_lines(findings: Sequence[PolicyFinding]) -> Iterator[str]:
    """The findings, grouped by rule, with each remedy once."""
    groups: dict[tuple[str, str], list[PolicyFinding]] = {}
    for finding in findings:
        groups.setdefault((finding.rule, finding.remedy), []).append(finding)
    for (rule, remedy), group in groups.items():
        most = _MOST_NOTES if group[0].level is Level.NOTE else _MOST_LISTED
        for finding in group[:most]:
            place = "" if finding.address is None else f" at {hex_address(finding.address)}"
            place += f" in {finding.function}" if finding.function else ""
            place += f" ({finding.source.file}:{finding.source.line})" if finding.source else ""
            level = f"new {finding.level}" if finding.standing is Standing.NEW else finding.level
            yield f"{level} {rule}{place}: {finding.message} [{finding.fingerprint}]"
            yield from (f"    {text}" for text in finding.instructions)
        yield from (f"    {text}" for text in (*_and_more(len(group), most), f"remedy: {remedy}"))


def _policy_findings(console: Console, image: Assessment) -> None:
    standings = Counter(finding.standing for finding in image.findings)
    counting = [finding for finding in image.findings if finding.standing in (Standing.OPEN, Standing.NEW)]
    _titled(console, "Findings", _finding_lines(sorted(counting, key=lambda finding: not finding.fails)))
    accepted = {Standing.KNOWN: "in the baseline", Standing.WAIVED: "waived"}
    counts = (f"{counted(standings[kind], 'finding')} {why}" for kind, why in accepted.items() if standings[kind])
    _titled(console, "Accepted", counts)


def _waiver_line(waiver: WaiverUse) -> str:
    until = f", until {waiver.expires}" if waiver.expires else ""
    return f"{waiver.rule}, {waiver.scope}{until}: {waiver.reason}"


def _waivers(console: Console, waivers: Iterable[WaiverUse]) -> None:
    for state, title in ((WaiverState.EXPIRED, "Expired waivers"), (WaiverState.UNUSED, "Unused waivers")):
        _titled(console, title, (_waiver_line(waiver) for waiver in waivers if waiver.state is state))


def _memory(result: results.Verification) -> list[str]:
    memory = result.memory
    if memory is None:
        return []
    spans = {"stack": memory.main_stack, "tasks": memory.stack if memory.tasks else None, "guard": memory.guard}
    spans |= {"shadow": memory.shadow, "records": memory.records, "violation": memory.violation_record}
    lines = [f"{name:10}{span}" for name, span in spans.items() if span and span.size]
    return lines + [f"writable  {span}" for span in result.writable]


def _verification(console: Console, result: results.Verification) -> None:
    _line(console, headline(result), "bold")
    _properties(console, result.properties)
    lines = []
    for finding in result.findings[:_MOST_LISTED]:
        place = f" in {finding.function}" if finding.function else ""
        lines += [f"{finding.address:#010x} {finding.rule}{place}: {finding.message}"]
        lines += [*(f"    {text}" for text in finding.instructions), f"    remedy: {finding.remedy}"]
    _titled(console, "Findings", [*lines, *_and_more(len(result.findings), _MOST_LISTED)])
    _callable(console, result.callable)
    _titled(console, "Memory", _memory(result))
    _titled(console, "Assumed", result.assumptions)


def _hardening(console: Console, result: results.Hardening) -> None:
    """Prints the report of `harden`. What decides whether to flash the output comes first."""
    _line(console, headline(result), "bold")
    for title, text in at_a_glance(result):
        _line(console, f"  {title:11}{text}")
    _titled(console, "Assumed of this image", result.assumptions)
    _titled(console, "Notes", result.notes)
    if result.passes:
        _properties(console, result.verification.properties)
    if result.check:
        _policy_findings(console, result.check.images[0])
        _waivers(console, result.check.waivers)
    _counts(console, before=result.gadgets_before, **_sides("after", result.gadgets_after, result.gadgets_with_key))
    _callable(console, result.verification.callable)
    _titled(console, "Changed", (f"{count:6} {name.replace('_', ' ')}" for name, count in result.counts.items()))
    grown = (f"{f.after - f.before:+6} bytes, from {f.before}: {f.name}" for f in result.cost.grown_most)
    added = [f"{result.cost.added_routines:+6} bytes: the added routines"] if result.cost.added_routines else []
    _titled(console, "Grew most", [*added, *grown])
    _titled(console, "Memory", _memory(result.verification))


def _inspection(console: Console, result: results.Inspection) -> None:
    _line(console, headline(result), "bold")
    _line(console, f"loads {', '.join(map(str, result.loaded))}")
    if result.vector_table:
        _line(console, f"{result.vector_table.size // 4} vectors at {result.vector_table.start:#010x}")
    functions = result.functions
    taken = sum(function.address_taken for function in functions)
    doubtful = sum(not function.certain for function in functions)
    found = f"{len(functions)} functions in {sum(function.size for function in functions)} bytes"
    _line(console, f"{found}: {taken} may be called by pointer, {doubtful} may be data")
    if result.tasks is not None:
        tasks = [f"{t.entry:#010x} {t.name}" + (f", stack {t.stack}" if t.stack else "") for t in result.tasks]
        _titled(console, "Tasks", tasks or ["the firmware switches contexts, and no task could be found"])
    lines = []
    for entry in result.obstacles:
        lines.append(f"{entry.address:#010x} {entry.reason}; {entry.remedy}")
        lines.append(f"    {entry.policy or 'no policy settles this'}")
    _titled(console, "In the way of hardening", lines or ["nothing"])
    _titled(console, "The policy below loses", result.loses)
    settings = [text for text in result.policy if not text.startswith("#")]
    _titled(console, "These policy lines settle all of that, as a trial run has shown", settings)
    if not result.settled:
        _line(console, "No policy was found with which the image hardens.", "bold")
    _titled(console, "Assumed", result.assumptions)


def _gadget_line(gadget: Gadget) -> str:
    notes = " ".join((gadget.ending, *gadget.abilities))
    notes += f", in {printable(gadget.function)}" if gadget.function else ""
    notes += f", and {len(gadget.duplicates)} more like it" if gadget.duplicates else ""
    return f"{hex_address(gadget.address)} {gadget.reason:11} {gadget.text}  # {notes}"


def _census(console: Console, result: results.GadgetCensus) -> None:
    console.file.writelines(f"{_gadget_line(gadget)}\n" for gadget in result.gadgets)
    console.print()
    _line(console, headline(result), "bold")
    selected = {"selected": result.selected} if result.selected else {}
    _counts(console, **_sides("count", result.summary, result.with_key), **selected)
    _callable(console, result.callable)
    reasons = {gadget.reason for gadget in result.gadgets}
    for title, reachable in (("Reachable", True), ("Not reachable", False)):
        _titled(console, title, (f"{r:11} {r.sentence}" for r in Reason if r in reasons and r.reachable == reachable))
    _titled(console, "Not analysed", result.not_analysed)
    _titled(console, "Assumed", result.assumptions)


def _image_in_full(console: Console, image: Assessment) -> None:
    if any(verdict.claimed or verdict.status is not Status.FAILS for verdict in image.properties):
        _properties(console, image.properties, "not required")
    if image.summary:
        _counts(console, **({"baseline": image.summary_before} if image.summary_before else {}), count=image.summary)
    _callable(console, image.callable)
    _titled(console, "Mitigations", (f"{m.name:13}{m.presence:14}{m.evidence}" for m in image.mitigations))
    _policy_findings(console, image)
    _titled(console, "Not analysed", image.not_analysed)
    _titled(console, "Assumed", image.assumptions)


def _check(console: Console, result: results.Check) -> None:
    _line(console, headline(result), "bold green" if result.passed else "bold red")
    for image in result.images:
        if result.images[1:]:
            console.print()
            outcome = "UNREADABLE" if image.error else "passes" if image.passed else "FAILS"
            _line(console, f"== {image.image}: {outcome}", "bold green" if image.passed else "bold red")
        if image.error:
            _titled(console, "Error", [image.error])
        else:
            _image_in_full(console, image)
    _waivers(console, result.waivers)


def _difference(console: Console, result: results.Difference) -> None:
    _line(console, headline(result), "bold")
    for image in result.images:
        if result.images[1:] and image.changed:
            console.print()
            fate = "" if image.old and image.new else ": new" if image.new else ": gone"
            _line(console, f"== {image.new or image.old}{fate}", "bold")
        if image.changes:
            _table(console, ["", "old", "new"], ([c.what, str(c.old), str(c.new)] for c in image.changes), numbers=True)
        _titled(console, "New findings", _finding_lines(image.new_findings))
        _titled(console, "Fixed findings", (t for t in _finding_lines(image.fixed_findings) if t[:11] != "    remedy:"))
        for title, gadgets in (("Newly reachable", image.new_gadgets), ("No longer reachable", image.gone_gadgets)):
            shown = gadgets[:_MOST_LISTED]
            _titled(console, title, [*map(_gadget_line, shown), *_and_more(len(gadgets), len(shown))])
    left_out = dict.fromkeys(what for image in result.images for what in image.not_compared)
    _titled(console, "Not compared, as one side does not have it", left_out)


def _attack(console: Console, title: str, attack: results.Attack) -> None:
    ending = "no exit" if attack.status is None else f"exit status {attack.status}"
    _titled(console, title, [*attack.output.splitlines(), f"[{ending}]"])


def _demonstration(console: Console, result: results.Demonstration) -> None:
    _hardening(console, result.hardening)
    if result.before is None or result.after is None:
        advice = "install qemu-system-arm to see the sample's buffer overflow run, and be stopped"
        _titled(console, "The attack", [advice])
        return
    _attack(console, "The buffer overflow under QEMU, before hardening", result.before)
    _attack(console, "The same input, after hardening", result.after)


def render_text(result: results.Result, console: Console) -> None:
    match result:
        case results.Inspection():
            _inspection(console, result)
        case results.Verification():
            _verification(console, result)
        case results.GadgetCensus():
            _census(console, result)
        case results.Hardening():
            _hardening(console, result)
        case results.Check():
            _check(console, result)
        case results.Difference():
            _difference(console, result)
        case results.Demonstration():
            _demonstration(console, result)
