"""Rejects passes, tables of a policy and targets that do not go together."""

from __future__ import annotations

from casehard.model.domains import REGION_COUNTS, key_of
from casehard.model.errors import InputError, PolicyKeyError, RefusalError
from casehard.model.exempt import ExemptCode
from casehard.model.options import CFI, DOMAINS, MASKING, MPU, RISC_V, Options, isolation_for
from casehard.model.privileged import PrivilegedCode
from casehard.model.tasks import TaskRules
from casehard.rewriter.program import Program

_WITH_REGIONS = ("armv7m", "armv7em", "armv8m")


def _require_fit_for_domains(program: Program, options: Options, arch: str) -> None:
    """Rejects the targets, passes and tables of a policy that the pass domains does not go with."""
    if options.domains is None:
        raise InputError(f"the pass {DOMAINS} needs a policy with [domains]")
    if DOMAINS not in options.passes:
        raise PolicyKeyError(key_of(), f"the table needs the pass {DOMAINS}, which is not among the passes")
    if others := [name for name in options.passes if name not in (DOMAINS, CFI)]:
        raise InputError(
            f"{DOMAINS} cannot be combined with {others[0]}; of the other passes, it goes with {CFI} alone"
        )
    unusable = {
        "[tasks]": options.tasks != TaskRules(),
        "trusted.privileged": options.privileged != PrivilegedCode(),
        "code that is external or unhardened": options.exempt != ExemptCode(),
        f"the isolation {options.isolation}": options.isolation not in (None, MPU),
    }
    for name in (name for name, is_given in unusable.items() if is_given):
        raise PolicyKeyError(key_of(), f"the table cannot be combined with {name}")
    if arch not in _WITH_REGIONS:
        reason = f"{DOMAINS} is for ARMv7-M and ARMv8-M Mainline, and the image is for {arch}"
        raise RefusalError(program.vector_table.start, reason, "choose the other passes, or give --arch if the core is")
    isolation_for(arch, options)  # raises for a part whose MPU does not serve
    if options.facts and 0 < options.facts.regions < options.domains.regions:
        raise PolicyKeyError(key_of("regions"), f"the MPU of {options.facts.name} has {options.facts.regions}")
    if arch == "armv7m" and options.domains.regions > REGION_COUNTS[0]:
        problem = f"the MPU of a Cortex-M3 has {REGION_COUNTS[0]}; for a Cortex-M7, give the architecture armv7em"
        raise PolicyKeyError(key_of("regions"), problem)


def require_consistent(program: Program, options: Options, arch: str) -> None:
    """Raises InputError, or RefusalError where the image is at fault, if the options contradict each other."""
    if DOMAINS in options.passes or options.domains:
        _require_fit_for_domains(program, options, arch)
    if MASKING in options.passes and options.exempt != ExemptCode():
        raise InputError(f"{MASKING} cannot call external code, or leave any out")
    if MASKING in options.passes and options.plugins:
        raise InputError(f"plug-ins cannot be combined with {MASKING}")
    for span in options.exempt.external:
        if any(map(span.overlaps, (*options.ram, *options.spare_ram, *options.spare_flash))):
            raise InputError(f"trusted.external: {span} overlaps RAM or spare flash")
    if options.exempt.external_vectors and arch in RISC_V:
        raise InputError("trusted.external-vectors is for Cortex-M")
    isolation_for(arch, options)  # raises for one that the core or the part lacks
