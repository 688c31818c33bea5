from dataclasses import replace

import casehard
from casehard.image.files import load
from casehard.model.ranges import Range
from casehard.runtime.enclaves.table import aligned_entry, table_size
from casehard.verify.enclaves.boot import read_boot
from corpus.enclaves.system import join, link, policy_for
from tests.support import patched

KEEPERS = [
    ("keeper", {"start": "kernel"}),
    ("keeper", {"start": "kernel", "accepts": ["e1"]}),
    ("keeper", {"start": "kernel", "trusts": ["e2"]}),
]
ALL_MEMORY = aligned_entry(Range(0, 1 << 32), 7)


def besieged_system(board, folder):
    return join(link("hostile", board), policy_for(board, KEEPERS, sharing=(1, 2)), folder)


def boot_of(path):
    return read_boot(load(path))


def with_table(path, output, change):
    boot = boot_of(path)
    return patched(path, output, {boot.measured.end - table_size(len(boot.members)): change(boot.table).to_bytes()})


def with_plan(table, number, **changes):
    return replace(table, plans=tuple(replace(p, **changes) if n == number else p for n, p in enumerate(table.plans)))


def without_pmp(table):
    """Returns a copy in which only the first stage's PMP entry is left."""
    return replace(table, plans=tuple(replace(plan, pmp=(plan.pmp[0], ALL_MEMORY)) for plan in table.plans))


def broken_rules(path, policy=None):
    result = casehard.verify(path, policy=policy)
    assert result.passed == (not result.findings)
    return {finding.rule for finding in result.findings}
