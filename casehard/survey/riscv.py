"""A RISC-V image's code: from the verifier where it was hardened, and otherwise from a sweep."""

from __future__ import annotations

from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.machine import MEPC, MSTATUS, written_csr
from casehard.model.options import PMP
from casehard.survey.code import Code, verified_code
from casehard.survey.subject import Subject
from casehard.survey.sweep import note_far_calls, swept_code


def risc_v_code(subject: Subject) -> Code:
    if subject.manifest is None:
        return swept_code(subject)
    code, core = verified_code(subject), Core.from_isa_string(int(subject.arch[2:]), subject.image.isa)
    note_far_calls(code)
    if subject.derivation.all_hold:  # the dispatcher compares mepc, and under the PMP each write to mstatus is masked
        proven = (MEPC, MSTATUS) if subject.manifest.isolation == PMP else (MEPC,)
        writes = (site for site in code.sites.values() if site.summary.name.startswith("csr"))
        code.guarded = {s.address for s in writes if (found := decode(s.code, core)) and written_csr(found) in proven}
    return code
