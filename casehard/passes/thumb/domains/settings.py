"""The targets, passes and tables of a policy that the pass domains does not go with."""

from __future__ import annotations

from casehard.model.domains import REGION_COUNTS, key_of
from casehard.model.errors import InputError, PolicyKeyError, RefusalError
from casehard.model.exempt import ExemptCode
from casehard.model.options import CFI, DOMAINS, MPU, Options, isolation_for
from casehard.model.privileged import PrivilegedCode
from casehard.model.tasks import TaskRules
from casehard.rewriter.program import Program

_WITH_REGIONS = ("armv7m", "armv7em", "armv8m")


def require_consistent(program: Program, options: Options, arch: str) -> None:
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
