"""`inspect`: says what an image is, and what stands in the way of hardening it."""

from __future__ import annotations

import os
from dataclasses import replace

from casehard.model.assessment import Level
from casehard.model.errors import RefusalError
from casehard.model.options import Options
from casehard.pipelines.common import PathLike, Progress, open_subject
from casehard.pipelines.remedies import find_policy
from casehard.policies import rules as policy_rules
from casehard.policies.evaluation import described
from casehard.policies.fingerprints import Draft, draft, without_numbers
from casehard.reports.results import FunctionSummary, Inspection, Obstacle, TaskSummary
from casehard.rewriter.program import Function, Program
from casehard.rewriter.tasks import find_tasks, first_switch
from casehard.survey.subject import Subject


def _summary(program: Program, function: Function) -> FunctionSummary:
    """One function's row. The size runs from the entry to the first gap, as a symbol's would."""
    end = function.address
    for span in sorted([*function.code, *function.literals]):
        if span.start <= end + 2 and (span.start in (end, function.address) or end > function.address):
            end = max(end, span.end)
    name = program.image.function_names.get(function.address)
    return FunctionSummary(function.address, end - function.address, name, function.address_taken, function.certain)


def _summaries(program: Program) -> tuple[FunctionSummary, ...]:
    functions = {**program.handlers, **program.functions}
    found = [_summary(program, function) for function in functions.values()]
    for address, size in program.fragments.items():
        found.append(FunctionSummary(address, size, program.image.function_names.get(address), False, True))
    return tuple(sorted(found, key=lambda function: function.address))


def _as_finding(refusal: RefusalError) -> Draft:
    detail = without_numbers(refusal.reason)
    found = draft(policy_rules.OBSTACLE, Level.WARNING, refusal.address, refusal.reason, detail)
    return found._replace(finding=replace(found.finding, remedy=refusal.advice))


def tasks_of(subject: Subject) -> tuple[TaskSummary, ...] | None:
    """The tasks that the manifest lists or the code creates. None if the firmware has no kernel."""
    if subject.manifest and (plan := subject.manifest.memory.tasks):
        return tuple(TaskSummary(task.entry, task.name, task.stack) for task in plan.listed)
    if subject.program is None or first_switch(subject.program) is None:
        return None
    names = subject.image.function_names
    return tuple(
        TaskSummary(task.entry, names.get(task.entry, f"function_{task.entry:08x}"), task.stack)
        for task in find_tasks(subject.program)
    )


def inspect(image: PathLike, options: Options, progress: Progress) -> Inspection:
    name, subject = os.fspath(image), open_subject(image, options, trusts_manifest=True)
    trial = find_policy(subject, progress)
    rewritten, refusals = trial.done.rewritten if trial.done else None, trial.refusals
    program, assumptions = subject.program, (*subject.assumptions, *(rewritten.assumptions if rewritten else ()))
    assessment = described(subject, name, map(_as_finding, refusals))
    return Inspection(
        image=name,
        arch=subject.arch,
        loaded=tuple(subject.image.loaded),
        hardened=subject.is_rewritten,
        vector_table=program.vector_table if program and program.vector_table.size else None,
        functions=_summaries(program) if program else trial.functions,
        obstacles=tuple(Obstacle(r.address, r.reason, r.remedy, r.setting and str(r.setting)) for r in refusals),
        assumptions=assumptions,
        assessment=replace(assessment, rules=(policy_rules.OBSTACLE.id,), assumptions=assumptions),
        tasks=tasks_of(subject),
        policy=tuple(trial.policy_lines()),
        settled=trial.is_settled,
        loses=tuple(trial.losses),
    )
