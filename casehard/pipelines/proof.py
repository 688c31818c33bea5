"""`prove`: runs the prover, and holds its result against the policy."""

from __future__ import annotations

import math
import os
from collections import Counter
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from casehard.image import files
from casehard.image.image import Image
from casehard.model.errors import InputError
from casehard.model.options import DOMAINS
from casehard.model.proofs import ProofStatus, Unproved
from casehard.model.ranges import without
from casehard.parts.image_file import ImageFile
from casehard.pipelines.common import PathLike, Progress, read_hardened_elf
from casehard.policies.policy import Policy
from casehard.proving.hints import Hints
from casehard.proving.prover import Prover
from casehard.proving.second_opinion import code_only_angr_finds
from casehard.proving.solver import Solver
from casehard.reports.results import Proof
from casehard.verify.entry import verify
from casehard.verify.rules import AMBIGUOUS_FILE, ON_ROUTINES

_LONGEST_TIMEOUT = 86_400


def altered_routines(hardened: ImageFile) -> list[Unproved]:
    """Returns each routine that the verifier does not accept, as a refutation.

    The proof takes each added routine for what it stands for. The verifier holds its bytes against its listing.
    """
    findings = verify(hardened).derivation.findings
    altered = (finding for finding in findings if any(finding.rule == rule.id for rule in ON_ROUTINES))
    return [Unproved("routine", one.address, one.address, ProofStatus.REFUTED, one.message) for one in altered]


def _require_agreement(original: Image, hardened: ImageFile, name: str) -> None:
    """Requires that the bytes which are proved are those that any programmer writes, but for the original's gaps."""
    findings = verify(hardened).derivation.findings
    causes = [finding.message for finding in findings if finding.rule == AMBIGUOUS_FILE.id]
    causes += [found.cause for found in hardened.image.disagreements if without([found.span], original.gaps)]
    if causes:
        raise InputError(f"{name}: {causes[0]}, so what a part would run is not known")


def prove(
    original: PathLike,
    hardened: PathLike,
    policy: Policy | None,
    timeout: float,
    jobs: int | None,
    second_opinion: bool,
    progress: Progress,
) -> Proof:
    if not all(map(find_spec, ("angr", "claripy", "pyvex"))):
        raise InputError("prove needs angr; in casehard's checkout, run: pip install '.[prove]'")
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"the time-out is {timeout} seconds; give more than 0 and at most {_LONGEST_TIMEOUT}")
    if jobs is not None and jobs < 1:
        raise InputError(f"the number of jobs is {jobs}; give 1 or more")
    new = read_hardened_elf(hardened)
    new.options = replace(new.options, entry=policy.options.entry if policy else None)
    old = files.load(Path(original), raw_base=new.image.loaded[0].start)
    hints = Hints(old, new.image)
    _require_agreement(old, new, os.fspath(hardened))
    if DOMAINS in hints.manifest.passes:
        raise InputError(f"{os.fspath(hardened)} has domains, whose changes of privilege the prover does not model")
    found = Prover(hints, Solver(timeout)).prove(jobs, progress)
    progress("checking the added routines")
    unproved = (*altered_routines(new), *found.unproved)
    unseen = None
    if second_opinion and hints.old_entries:
        progress("asking angr for its CFG")
        is_thumb = hints.manifest.arch != "rv32"
        unseen = code_only_angr_finds(hints.original, is_thumb, sorted(hints.old_entries), found.known)
    blocks = Counter(one.standing for one in unproved if one.subject == "block")
    proved, share = found.blocks - blocks.total(), policy.proved_share if policy else None
    required = None if share is None else math.ceil(share * found.blocks / 100)
    is_refuted = any(one.standing is ProofStatus.REFUTED for one in unproved)
    return Proof(
        original=os.fspath(original),
        hardened=os.fspath(hardened),
        arch=hints.manifest.arch,
        passed=not is_refuted and proved >= (required or 1),
        blocks=found.blocks,
        proved=proved,
        refuted=blocks[ProofStatus.REFUTED],
        unknown=blocks[ProofStatus.UNKNOWN],
        required=required,
        needed_solver=found.by_solver,
        pins=found.pins,
        unproved=unproved,
        unseen_code=None if unseen is None else tuple(unseen),
    )
