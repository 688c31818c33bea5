"""`init`: a commented policy to start from."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from casehard.model.errors import InputError
from casehard.model.findings import CORE_PROPERTIES, Status
from casehard.model.options import DOMAINS, MASKING, RISC_V, SPLIT_20, Options
from casehard.model.ranges import Range
from casehard.model.tasks import Task, TaskRules
from casehard.pipelines.attempt import Attempt
from casehard.pipelines.common import PathLike, Progress, open_subject
from casehard.pipelines.inspection import tasks_of
from casehard.pipelines.remedies import Trial, find_policy, with_settings
from casehard.reports.escaping import printable
from casehard.reports.results import TaskSummary
from casehard.survey.subject import Subject

_MOST_REFUSALS, _SOME_PART = 5, "STM32F405RG"
_EXAMPLES = {
    "ram": "0x20000000:128K",
    "spare-flash": "0x80000:64K",
    "spare-ram": "0x10000000:16K",
    "devices": "0x10000000:64K",
}
_KERNEL = """\
# functions = ["kernel_*"] # the kernel, which the rules on instructions leave alone
# entries = ["kernel_call"]"""
_CI_RULES = """
# Uncomment what you want to hold the image to. `casehard explain` lists the rules.

# [gadgets]                # a count, or a share of all that are found
# reachable = "2%"
# unconfined-store = 0

# [growth]                 # what hardening may take: a size, or a share
# flash = "25%"
# ram = "64K"

# [forbid]
# instructions = ["bkpt", "msr faultmask"]

# [[waivers]]
# rule = "forbidden-instruction"
# function = "debug_*"
# reason = "Not called in a release build."
# expires = 2030-01-31
"""


def _line(key: str, value: object, comment: str = "", active: bool = True) -> str:
    """One line of TOML, commented out unless `active`."""
    text = f"{'' if active else '# '}{key} = {json.dumps(value, ensure_ascii=False)}"
    return f"{text:26} # {comment}" if comment else text


def _ranges(key: str, spans: Iterable[Range], comment: str, example: Iterable[Range] = ()) -> str:
    """The line for a list of ranges. With no spans, it is a comment that shows the example."""
    listed = [str(span) for span in spans]
    return _line(key, listed or [str(span) for span in example] or [_EXAMPLES[key]], comment, active=bool(listed))


def _memories(subject: Subject, given: Options, options: Options, done: Attempt | None) -> list[str]:
    """The lines for flash, RAM and the stack.

    What was inferred stays a comment: declaring it could change the plan, and so the policy would be untried.
    """
    start = subject.image.loaded[0].start
    flash, ram = (given.flash, given.ram) if given.part else (options.flash, options.ram)
    known = done.result.manifest.memory if done and done.result.manifest else None
    stack = done.rewritten.stack if done and options.passes else 4096
    return [
        _ranges("flash", flash, "the part's flash", options.flash or [Range(start, start + (1 << 20))]),
        _ranges("ram", ram, "all of the part's RAM, and no mirror of it", known.ram if known else ()),
        _ranges("spare-flash", options.spare_flash, "for the added code; by default, behind the image"),
        _ranges("spare-ram", options.spare_ram, "for the shadow stack; by default, RAM that is unused"),
        _line("stack", options.stack or stack, "the most that it needs", active=bool(options.stack)),
    ]


def _target(subject: Subject, given: Options, options: Options, done: Attempt | None) -> list[str]:
    """The lines of `[target]`. `given` are the options before the part filled them in."""
    image = subject.image
    lines = [
        "[target]",
        _line("part", options.part if given.part else _SOME_PART, "`casehard parts` lists them", bool(given.part)),
        _line("arch", subject.arch, active=bool(given.arch) or (image.arch != subject.arch and not given.part)),
    ]
    if image.format == "raw":
        lines.append(_line("base", f"{image.loaded[0].start:#x}", "where the file is loaded"))
    if options.entry is not None:
        lines.append(_line("entry", f"{options.entry:#x}"))
    if MASKING in options.passes or subject.masking:
        lines.append(_line("key", os.fspath(options.key or "device.key"), "the device's secret, relative to this file"))
    if options.linker_script:
        script = str(Path(options.linker_script).resolve())
        lines.append(_line("linker-script", script, "added code stays in its region"))
    lines += _memories(subject, given, options, done)
    if subject.arch in RISC_V or given.devices:
        lines.append(_ranges("devices", given.devices, "what the firmware may write besides RAM"))
    return lines


def _passes(options: Options, isolation: str) -> list[str]:
    if MASKING in options.passes:
        variant = _line("masking", options.masking or SPLIT_20)
        return ["[harden]", _line("passes", [MASKING]), variant, _line("seal", options.seal)]
    return [
        "[harden]",
        _line("passes", list(options.passes)),
        _line("isolation", isolation),
        _line("on-violation", options.on_violation, "halt, reset, semihost, or a function of the firmware"),
        _line("reclaim", options.reclaim, "false leaves all old code in place"),
        *([_line("plugins", list(options.plugins))] if options.plugins else []),
    ]


def _tasks(tasks: Sequence[TaskSummary]) -> list[str]:
    rows = []
    for task in tasks:
        stack = f", stack = {json.dumps(str(task.stack))}" if task.stack else ""
        rows.append(f"    {{ entry = {json.dumps(task.name)}{stack} }},")
    review = "# Only these may start. Constants showed them, so add any that is missing, and the stacks you know."
    listed = [review, "list = [", *rows, "]"] if rows else ['# list = [{ entry = "my_task", stack = "0x20001000:1K" }]']
    more = [_line("at-boot", len(tasks) or 4, "no new task once this many have started", active=False)]
    more.append(_line("isolated", True, "no task writes another's stack; needs every stack listed", active=False))
    return ["[tasks]", *listed, *more]


def _requirements(claims: Sequence[tuple[str, str]], whole: bool) -> list[str]:
    """The lines that say what the image must meet. `whole` says that all five properties hold."""
    if whole:
        return [_line("extends", "hardened", "requires the five properties; `kage` adds a code scanner")]
    lines = [_line("extends", "audit", "reports what an image offers an attacker")]
    return lines + (["", "[require]", *(_line(name, status) for name, status in claims)] if claims else [])


def _trusted(trial: Trial) -> list[str]:
    settings = [setting.line for setting in trial.policy if setting.table == "trusted"]
    return ["[trusted]", *settings] if settings else ["# [trusted]"]


def _heading(image: PathLike, trial: Trial, is_hardened: bool) -> list[str]:
    lines = [f"# A casehard policy for {printable(Path(image).name)}. `casehard schema` prints every key."]
    lines += [f"# It loses {printable(loss)}." for loss in trial.losses]
    lines += [f"# To be checked: {printable(str(setting))}" for setting in trial.policy if setting.is_guess]
    if not is_hardened:
        lines += [
            f"# The image cannot be hardened: at {refusal.address:#x}, {printable(refusal.reason)}; {refusal.remedy}."
            for refusal in trial.refusals[:_MOST_REFUSALS]
        ]
    return lines


def _with_tasks(subject: Subject, progress: Progress) -> tuple[Trial, Sequence[TaskSummary] | None]:
    """Lists the tasks that were found, unless the image then no longer hardens."""
    options, tasks = subject.options, tasks_of(subject)
    if tasks and options.passes and not subject.is_rewritten:
        subject.options = replace(options, tasks=TaskRules(listed=[Task(task.name, task.stack) for task in tasks]))
        if (trial := find_policy(subject, progress)).done:
            return trial, tasks
        subject.options, tasks = options, ()
    return find_policy(subject, progress), tasks


def starter(image: PathLike, given: Options, progress: Progress) -> str:
    subject = open_subject(image, given, trusts_manifest=True)
    if subject.image.object_file:
        from casehard.pipelines import objects

        return objects.starter(subject)
    if subject.has_enclaves or (subject.manifest and DOMAINS in subject.manifest.passes):
        raise InputError(f"{os.fspath(image)} has domains or enclaves, which only its own policy describes")
    trial, tasks = _with_tasks(subject, progress)
    given, options = (with_settings(settled, trial.policy) for settled in (given, subject.options))
    hardened = trial.done.result.manifest if trial.done else subject.manifest
    claims = [(str(name), str(status)) for name, status in hardened.claims.items()] if hardened else []
    lines = _heading(image, trial, hardened is not None)
    lines += [
        "version = 1",
        *_requirements(claims, all((name, Status.HOLDS) in claims for name in CORE_PROPERTIES)),
        "",
    ]
    lines += _target(subject, given, options, trial.done)
    if tasks is not None and options.passes:
        lines += ["", *_tasks(tasks)]
    if trial.done and hardened:
        lines += ["", *_passes(options, hardened.isolation)]
    return "\n".join([*lines, "", *_trusted(trial), _KERNEL, _CI_RULES])
