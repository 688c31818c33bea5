"""The proof takes each added routine for what it stands for. The verifier holds its bytes against its listing."""

from __future__ import annotations

from casehard.model.options import Options
from casehard.model.proofs import ProofStatus, Unproved
from casehard.proving.hints import Hints
from casehard.verify.rules import ALTERED_ROUTINE
from casehard.verify.verifiers import verify


def altered_routines(hints: Hints) -> list[Unproved]:
    findings = verify(hints.hardened, hints.manifest, Options()).findings
    altered = (finding for finding in findings if finding.rule == ALTERED_ROUTINE.id)
    return [Unproved("routine", one.address, one.address, ProofStatus.REFUTED, one.message) for one in altered]
