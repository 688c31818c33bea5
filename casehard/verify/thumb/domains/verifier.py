"""Finds every way into a task and into the kernel, has the code and the tables checked, and sums up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from casehard.image.elf import STT_FUNC
from casehard.image.image import Image
from casehard.isa.instruction import EncodingError
from casehard.isa.thumb import system
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.items import Item, parse
from casehard.isa.thumb.summary import THUMB
from casehard.model.domains import Code, Domains
from casehard.model.errors import PolicyKeyError
from casehard.model.findings import DOMAIN_PROPERTIES, Property, Status, Verdict
from casehard.model.manifest import Manifest, Routine
from casehard.model.memory import KEPT_SIZE
from casehard.model.options import MPU, Options
from casehard.model.part import Part
from casehard.model.ranges import merged, without
from casehard.runtime import domains as routines
from casehard.runtime.domains.grants import Grant, grants_of, pieces_of
from casehard.runtime.domains.layout import SERVICES, STACKS_END, TABLES, Layout, RowHeader, state_size
from casehard.runtime.listing import ALIASES, Role, role_of, with_role
from casehard.verify import exempt, part, rules
from casehard.verify.context import Context
from casehard.verify.driver import hinted_entries
from casehard.verify.findings import judge
from casehard.verify.results import Derivation
from casehard.verify.tables import looked_up_entries
from casehard.verify.thumb.architecture import checked_vectors, labelled_entries, past_branches
from casehard.verify.thumb.domains.tables import TableChecker
from casehard.verify.thumb.domains.walk import KernelWalker, TaskWalker
from casehard.verify.thumb.trusted import check_memory_map, required_parameters
from casehard.verify.trusted import Symbols, compare_routines, require

_TASKS_RETURN = (
    "each function of a task returns to its caller, with sp as it was, and no task walks sp to the system registers "
    "in steps between which it stores nothing"
)


@cache
def _block(listing: str) -> Block:
    return Block(parse(listing))


def _layout(context: Context, options: Options, domains: Domains) -> Layout | None:
    """Returns where the policy puts the routines' state and the stacks, or None if the image does not agree."""
    manifest, memory, start = context.manifest, context.manifest.memory, context.manifest.vectors.start
    is_plain = not (memory.guard or memory.shadow or memory.tasks) and manifest.isolation == MPU
    if not is_plain or not memory.records or memory.records.size != state_size(domains) or memory.records.start % 8:
        context.report(rules.DOMAIN_RULES, start, "the routines' state is not what the policy's tasks need")
        return None
    check_memory_map(context, memory.records.size - KEPT_SIZE)
    boot = next((routine.parameters for routine in with_role(manifest.routines, Role.DOMAIN_BOOT)), {})
    layout = Layout(domains, memory.stack, memory.records, manifest.arch == "armv8m", bool(boot.get("fpu")))
    require(context, memory.stack.size <= (options.stack or memory.stack.size), "the stack is larger than was given")
    fits = layout.fits and memory.stack.end <= STACKS_END
    require(context, fits, "the main stack cannot hold a task")
    return layout if fits else None


class _Checker:
    def __init__(self, context: Context, layout: Layout, grants: Sequence[Grant]) -> None:
        self._context, self._layout, self._grants = context, layout, grants
        self._start = context.manifest.vectors.start
        self._symbols: Symbols = {routine.name: routine.address for routine in context.manifest.routines}
        self.unlisted: list[str] = []  # the handlers that have the kernel's rights only because no policy names them
        self._names: dict[str, set[int]] = {}
        for symbol in context.image.symbols:
            if symbol.type == STT_FUNC and symbol.section:
                self._names.setdefault(symbol.name, set()).add(symbol.value & ~1)

    def _head_at(self, address: int, listing: str) -> int | None:
        """Returns where the code behind the listing starts, if the listing stands at the address."""
        block = _block(listing)
        with suppress(KeyError, EncodingError):
            if self._context.image.read(address, block.size) == block.encode(address, self._symbols):
                return address + block.size
        return None

    def _is_code(self, code: Code, old: int, kind: str) -> bool:
        """Returns whether a pointer to `old` leads to what the policy names. A symbol follows its code."""
        names = (code, f"{code}.{kind}") if isinstance(code, str) else (f"{kind}_{code & ~1:08x}",)
        new = {old, past_branches(self._context, old)}
        return (isinstance(code, int) and code & ~1 == old) or any(new & self._names.get(name, set()) for name in names)

    def _check_routines(self) -> None:
        context, memory = self._context, self._context.manifest.memory

        def encoded(items: list[Item], routine: Routine, symbols: Symbols) -> bytes:
            return Block(items).encode(routine.address, symbols)

        def required(routine: Routine) -> dict[str, int]:
            return required_parameters(context, routine) | {"vectors": self._start}

        services = (f"{routines.SERVICE}{number}" for number in range(len(self._layout.domains.services)))
        no_code = {*TABLES, "lookup_table", *ALIASES, *services}
        compare_routines(context, routines.target(self._layout, memory), no_code, required, encoded)
        boot = context.facts.routines.get(past_branches(context, (context.image.number(self._start + 4) or 0) & ~1))
        if boot is None or role_of(boot.name) is not Role.DOMAIN_BOOT or "vectors" not in boot.parameters:
            context.report(rules.UNSWITCHED_DOMAIN, self._start + 4, "the reset vector does not lead to the boot stub")

    def _leads_behind_trap(self, rows: Sequence[tuple[int, list[int]]], start: int, number: int) -> bool:
        behind = start + routines.BEHIND_TRAP
        is_trap = self._context.image.read(behind - 2, 2) == encode(f"svc #{number}").code
        return is_trap and [words for _, words in rows] == [[behind]]

    def _services(self) -> dict[int, int]:
        """Returns the start of each service, and that of its code behind the entry stub."""
        context, domains, found = self._context, self._layout.domains, dict[int, int]()
        table = context.table_rows(SERVICES, 1, len(domains.services))
        for number, code in enumerate(domains.services):
            start = context.given.hinted_address(f"{routines.SERVICE}{number}") or self._start
            body = self._head_at(start, routines.service_head(self._layout, number))
            named = self._names.get(code if isinstance(code, str) else f"function_{code & ~1:08x}")
            if body is None or start not in (named or ([] if isinstance(code, str) else [start])):
                context.report(
                    rules.DOMAIN_RULES, start, f"the service {_shown(code)} lacks its entry stub or a check here"
                )
            elif domains.has_traps and not self._leads_behind_trap(table[number : number + 1], start, number):
                context.report(rules.DOMAIN_RULES, start, f"the number of the service {_shown(code)} leads elsewhere")
            else:
                found[start] = body
        return found

    def _check_kernel_handler(self, slot: int, old: int, start: int) -> None:
        """Reports a handler that the policy's list for the kernel lacks. Where there is no list, notes it."""
        listed = self._layout.domains.handlers
        name = self._context.image.function_names.get(start, f"the code at {start:#010x}").removesuffix(".handler")
        name = f"0x{name[-8:]}" if re.fullmatch("handler_[0-9a-f]{8}", name) else name  # as a policy would name it
        if listed is None:
            self.unlisted.append(name)
        elif not any(self._is_code(code, old, "handler") for code in listed):
            message = f"the handler {name} has the kernel's rights, and the policy does not list it"
            self._context.report(rules.DOMAIN_RULES, slot, message)

    def _handlers(self) -> Iterator[tuple[int, int, bool]]:
        """Yields the start of each handler, that of its own code, and whether it is a task."""
        context = self._context
        rows = {row: grant.task.handler for row, grant in enumerate(self._grants) if grant.task.handler is not None}
        unseen = set(rows)
        for number, vector in checked_vectors(context).items():
            start, slot = past_branches(context, vector - 1), self._start + 4 * number
            row = next((row for row, code in rows.items() if self._is_code(code, vector - 1, "handler")), None)
            head = routines.through(routines.ENTER) if row is None else routines.task_head(self._layout, row)
            unseen -= {row}
            if (body := self._head_at(start, head)) and (row is None or number > system.SUPERVISOR_CALL):
                if row is None:
                    self._check_kernel_handler(slot, vector - 1, start)
                yield start, body, row is not None
            else:
                who = "the kernel" if row is None else f"the task {self._grants[row].task.name}"
                context.report(rules.UNSWITCHED_DOMAIN, slot, f"exception {number} does not switch to {who}")
        for row in unseen:
            context.report(
                rules.DOMAIN_RULES, self._start, f"no vector leads to the task {self._grants[row].task.name}"
            )

    def _threads(self, headers: Sequence[RowHeader]) -> Iterator[tuple[int, bool]]:
        """Yields the entry of each thread, and whether it is confined."""
        for grant, header in zip(self._grants, headers, strict=False):
            if (entry := grant.task.entry) is not None:
                if not self._is_code(entry, header.entry, "function"):
                    self._context.report(rules.DOMAIN_RULES, header.entry, f"the task {grant.task.name} starts here")
                yield header.entry, not grant.task.trusted

    def run(self) -> None:
        """Checks the routines, the tables and the code. Leaves in `walked` the code that tasks can run."""
        context, layout, tables = self._context, self._layout, TableChecker(self._context, self._layout)
        self._check_routines()
        threads = list(self._threads(tables.check_rows(self._grants)))
        if layout.has_handlers:
            tables.check_steps()
        services, handlers = self._services(), list(self._handlers())
        exempt.check_external(context, context.facts.routine(Role.LOOKUP))
        labelled = labelled_entries(context) | looked_up_entries(context, context.facts.routine(Role.LOOKUP))

        kernel = KernelWalker(context, layout, services, self._head_at)
        hinted = hinted_entries(context, {start for start, _, _ in handlers})
        for entry in sorted({*labelled, *hinted, *services, *(entry for entry, _ in threads)}):
            kernel.add(entry)
        for _, body, is_task in handlers:
            kernel.add(body, dispatched=not is_task)
        kernel.run()

        context.facts.walked = set()
        tasks = TaskWalker(context, layout, services, self._head_at)
        confined = [entry for entry, is_confined in threads if is_confined]
        for entry in confined + [body for _, body, is_task in handlers if is_task]:
            tasks.add(entry)
        tasks.run()
        for entry in sorted(labelled) if tasks.uses_pointers else ():
            tasks.add(entry)
        tasks.run()


def _shown(code: Code) -> str:
    return code if isinstance(code, str) else f"{code:#010x}"


def _sound_kernel(domains: Domains) -> str:
    checked = ", ".join(
        f"argument {argument.pointer} of {_shown(argument.service)} for "
        + (f"{argument.size} bytes" if argument.size else f"as many bytes as argument {argument.size_from} says")
        + (" unless it is null" if argument.or_null else "")
        for argument in domains.arguments
    )
    pointers, listed = ("other pointers", f" (checked: {checked})") if checked else ("pointers", "")
    return (
        f"the kernel is sound: its services and handlers write only what they should, whatever {pointers} a task "
        f"passes them, and need at most {domains.headroom} bytes of stack{listed}"
    )


def _assumptions(context: Context, layout: Layout, unlisted: Sequence[str]) -> Iterator[str]:
    vectors, domains = context.manifest.vectors, layout.domains
    yield f"the core starts from the vector table at {vectors.start:#010x}, and has no interrupt beyond its entries"
    yield f"{layout.stack} holds nothing but the main stack, and the kernel does not use {layout.state}"
    yield "the kernel is all code that tasks reach only through a listed service, or not at all; no rule scans it"
    if names := ", ".join(dict.fromkeys(unlisted)):
        yield f"these handlers, which no task lists, are the kernel's and may write anything: {names} (kernel.handlers)"
    if (hook := context.given.hinted_address("violation_hook")) is not None:
        yield f"the code at {hook:#010x}, which a violation calls with the MPU off, is a part of the kernel"
    for number, code in enumerate(domains.services):
        if (start := context.given.hinted_address(f"{routines.SERVICE}{number}")) is not None:
            yield f"the service {_shown(code)} is the code at {start:#010x}"


def _check_part(context: Context, facts: Part | None, layout: Layout, grants: Sequence[Grant]) -> None:
    """Checks that the part has the regions, and that no task gets a mirror of what is closed to it."""
    owned = [layout.stack, *(piece.span for piece in pieces_of(context.image, layout.domains))]
    for grant in grants:
        context.facts.writable = own = merged([*grant.domains, *filter(None, [grant.stack])])
        part.check_mirrors(context, facts, is_guard_closed=True, others=without(owned, own))
    part.check_unit(context, facts, rules.MPU_SETTINGS, context.manifest.vectors.start, layout.domains.regions)


def _check(context: Context, options: Options) -> tuple[Layout | None, list[str]]:
    """Returns the layout, unless the image lacks one, and the handlers that the policy does not mention."""
    start, domains = context.manifest.vectors.start, options.domains
    if domains is None:
        context.report(rules.DOMAIN_RULES, start, "the image has domains, and no policy with [domains] was given")
    elif layout := _layout(context, options, domains):
        try:
            grants = grants_of(context.image, domains, layout)
        except PolicyKeyError as error:
            context.report(rules.DOMAIN_RULES, start, str(error))
            return None, []
        checker = _Checker(context, layout, grants)
        checker.run()
        _check_part(context, options.facts, layout, grants)
        return layout, checker.unlisted
    return None, []


def verify(image: Image, manifest: Manifest, options: Options) -> Derivation:
    context = Context(image, manifest)
    layout, unlisted = _check(context, options)
    # Whatever breaks one of the five here lets code run that was not walked.
    broken = [
        replace(finding, breaks=tuple(dict.fromkeys((*finding.breaks, Property.FORWARD_CFI, *DOMAIN_PROPERTIES))))
        if finding.rule != rules.OPEN_DOMAIN.id
        else finding
        for finding in context.findings.listed(THUMB, image)
    ]
    others = Context(image, manifest)
    others.report(rules.ONLY_DOMAINS, manifest.vectors.start, "returns and the kernel's stores are not protected")
    findings = (*broken, *others.findings.listed(THUMB, image))
    verdict = Verdict(Property.DOMAIN_ISOLATION, Status.FAILS, manifest.claims.get(Property.DOMAIN_ISOLATION))
    if layout and not broken:
        kernel = _sound_kernel(layout.domains)
        conditions = (kernel,) if layout.domains.has_traps else (kernel, _TASKS_RETURN)
        verdict = replace(verdict, status=Status.CONDITIONAL, conditions=conditions)
    return Derivation(
        (*judge(findings, manifest.claims), verdict),
        findings,
        manifest.memory,
        assumptions=(*_assumptions(context, layout, unlisted), *part.assumptions(options.facts)) if layout else (),
        walked=frozenset(context.facts.walked),
        stray_stores=context.facts.stray_stores,
    )
