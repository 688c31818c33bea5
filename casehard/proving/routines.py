"""The proof takes each added routine for what it stands for. The verifier holds its bytes against its listing."""

from __future__ import annotations

from casehard.model.proofs import ProofStatus, Unproved
from casehard.parts.image_file import ImageFile
from casehard.verify.entry import verify
from casehard.verify.rules import ON_ROUTINES


def altered_routines(hardened: ImageFile) -> list[Unproved]:
    """Returns each routine that the verifier does not accept, as a refutation."""
    findings = verify(hardened).derivation.findings
    altered = (finding for finding in findings if any(finding.rule == rule.id for rule in ON_ROUTINES))
    return [Unproved("routine", one.address, one.address, ProofStatus.REFUTED, one.message) for one in altered]
