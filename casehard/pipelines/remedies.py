"""Searches for the policy that hardens an image. Each line that a refusal offers is tried, to see what comes next.

A policy counts only once the image has been hardened, verified and booted with it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from casehard.model.errors import InputError, RefusalError
from casehard.model.options import CHECKS, HARDENED, STORE_HARDENING, Options, isolation_for
from casehard.model.ranges import ADDRESS_SPACE, merged
from casehard.model.settings import INLINE_CHECKS, PASSES_KEPT, UNHARDENED, Setting
from casehard.passes.driver import rewrite
from casehard.pipelines.attempt import Attempt, attempt, lifted
from casehard.pipelines.common import Progress, silent
from casehard.pipelines.obstacles import refuse_self_relocation, require_hardenable
from casehard.reports.results import FunctionSummary
from casehard.rewriter.program import Program
from casehard.survey.subject import Subject

_MOST_ROUNDS = 12
_QUICK_TO_LIFT = 32 << 10


@dataclass
class Trial:
    """What the search has found: the refusals that it met, and the policy lines that it tried against them."""

    refusals: list[RefusalError] = field(default_factory=list)
    settings: dict[str, Setting] = field(default_factory=dict)  # by key: those that were tried last
    done: Attempt | None = None  # with them, unless something is still in the way
    functions: tuple[FunctionSummary, ...] = ()  # of an object, for which there is no attempt

    @property
    def is_settled(self) -> bool:
        """Whether nothing is in the way, with the lines that were tried if there are any."""
        return self.done is not None or not self.refusals

    @property
    def policy(self) -> list[Setting]:
        """The lines that are known to work, sorted by table."""
        return sorted(self.settings.values()) if self.done else []

    @property
    def losses(self) -> list[str]:
        """The protection that those lines give up, with whole passes first."""
        return [setting.loss for setting in sorted(self.policy, key=lambda s: s.key != PASSES_KEPT) if setting.loss]

    def policy_lines(self) -> list[str]:
        """Those lines as TOML.

        A policy that gives up a pass starts with a comment that says so, which goes wherever it is pasted.
        """
        lines, table = [f"# This loses {s.loss}." for s in self.policy if s.key == PASSES_KEPT], ""
        for setting in self.policy:
            if setting.table != table:
                lines.append(f"[{setting.table}]")
            lines.append(setting.line)
            table = setting.table
        return lines


def _joined(key: str, old: Any, new: Any) -> Any:
    """The value of a key that is given twice. Lists add up, but only the passes in both remain."""
    if not isinstance(new, list):
        return new
    if key == PASSES_KEPT:
        return [name for name in old if name in new]
    return list(dict.fromkeys([*old, *new])) if key == UNHARDENED else merged([*old, *new])


def _adding(settings: dict[str, Setting], more: Iterable[Setting]) -> dict[str, Setting]:
    """The settings with more of them merged in."""
    joined = dict(settings)
    for new in more:
        old = joined.get(new.key, new)
        joined[new.key] = Setting(new.key, _joined(new.key, old.value, new.value), old.is_guess or new.is_guess)
    return joined


def with_settings(options: Options, settings: Iterable[Setting]) -> Options:
    """The options as they would be with these lines in the policy."""
    for setting in settings:
        name = setting.key.partition(".")[2].replace("-", "_")
        if setting.table == "trusted":
            change = {name: _joined(setting.key, getattr(options.exempt, name), setting.value)}
            options = replace(options, exempt=replace(options.exempt, **change))
        else:
            options = replace(options, **{name: _joined(setting.key, getattr(options, name), setting.value)})
    return options


def _is_hopeless(program: Program) -> bool:
    """Whether no policy can help, and the image is too large to go on only to see what else is in the way."""
    is_large = sum(span.size for span in program.image.loaded) > _QUICK_TO_LIFT
    return is_large and any(refusal.setting is None for refusal in program.obstacles)


def _outcome(subject: Subject, program: Program, options: Options, progress: Progress) -> Attempt | list[RefusalError]:
    """An attempt that succeeded, or else all the refusals that can be found.

    The passes are tried once the lift is whole, even if something that no policy settles remains.
    """
    obstacles = list(program.obstacles)
    is_out_of_range = obstacles and program.image.loaded[-1].end > ADDRESS_SPACE
    if any(refusal.setting for refusal in obstacles) or _is_hopeless(program) or is_out_of_range:
        return obstacles
    try:
        if not obstacles:
            return attempt(subject, options, progress, program=program)
        rewrite(program, options, options.arch or subject.arch)
    except RefusalError as refusal:
        return [*obstacles, refusal, *refusal.others]
    return obstacles


def _offers(
    subject: Subject, options: Options, refusals: list[RefusalError], is_lifted: bool
) -> Iterator[list[Setting]]:
    """What to try next, best first: a pass is given up only when nothing else is left."""
    offered = [refusal.setting for refusal in refusals if refusal.setting]
    yield [setting for setting in offered if setting.key != PASSES_KEPT]
    uses_unit = STORE_HARDENING in options.passes and isolation_for(subject.arch, options) != CHECKS
    if is_lifted and uses_unit and not offered and options.isolation is None:
        yield [INLINE_CHECKS]
    yield offered


def _note(trial: Trial, refusals: list[RefusalError]) -> None:
    """Keeps each refusal once. One that comes back with a line that was tried is not settled by that line."""
    earlier = {(old.address, old.reason): old for old in trial.refusals}
    for new in refusals:
        is_tried = new.setting is not None and _adding(trial.settings, [new.setting]) == trial.settings
        if (old := earlier.get((new.address, new.reason))) is None:
            trial.refusals.append(old := new)
        if is_tried:
            old.setting = None
        elif new.setting:
            old.setting = new.setting


def _search(subject: Subject, program: Program, progress: Progress) -> Trial:
    """Tries what the refusals offer, round by round, until the image hardens or nothing new is offered."""
    trial, options = Trial(), subject.options
    outcome = _outcome(subject, program, options, progress)
    for _ in range(_MOST_ROUNDS):
        if isinstance(outcome, Attempt):
            break
        is_hopeless = _is_hopeless(program)
        _note(trial, outcome)
        offers = _offers(subject, options, outcome, not program.obstacles)
        changes = (_adding(trial.settings, offer) for offer in offers)
        if is_hopeless or (settings := next((change for change in changes if change != trial.settings), None)) is None:
            break
        trial.settings = settings
        progress("trying what would settle it")
        try:
            options = with_settings(subject.options, settings.values())
            program = lifted(subject, options, silent)
            outcome = _outcome(subject, program, options, silent)
        except RefusalError as refusal:
            outcome = [refusal]
        except InputError:  # a guess does not fit the rest of the options
            break
    trial.done = outcome if isinstance(outcome, Attempt) else None
    return trial


def find_policy(subject: Subject, progress: Progress) -> Trial:
    """Searches for policy lines with which the image hardens. The subject keeps the program that was lifted first."""
    if subject.image.object_file:
        from casehard.pipelines import objects

        functions, refusals = objects.survey(subject)
        return Trial(refusals=refusals, functions=functions)
    try:
        refuse_self_relocation(subject)
        if subject.arch in HARDENED and not subject.is_rewritten:
            subject.program = lifted(subject, subject.options, progress)
        require_hardenable(subject)
    except RefusalError as refusal:
        return Trial(refusals=[refusal])
    return _search(subject, subject.program, progress) if subject.program else Trial()
