"""Hardens Cortex-M and RISC-V firmware without its source, verifies the result, and audits images."""

from casehard.api import (
    attest,
    boot_test,
    check,
    diff,
    enclave,
    find_parts,
    gadgets,
    harden,
    init,
    inspect,
    load_policy,
    locate,
    prove,
    run,
    verify,
)
from casehard.gadgets.selection import GadgetFilter
from casehard.model.errors import CasehardError, InputError, RefusalError
from casehard.model.exempt import ExemptCode
from casehard.model.findings import Property, Status
from casehard.model.options import Options
from casehard.model.part import Part
from casehard.model.privileged import PointerArgument, PrivilegedCode
from casehard.model.ranges import Range
from casehard.model.tasks import Task, TaskRules
from casehard.model.version import VERSION
from casehard.policies.policy import Policy
from casehard.reports.results import (
    Attestation,
    BootTest,
    Check,
    Difference,
    EnclaveImage,
    Execution,
    GadgetCensus,
    Hardening,
    Inspection,
    Location,
    PartList,
    PolicyError,
    Proof,
    Verification,
)

__version__ = VERSION
__all__ = [
    "Attestation",
    "BootTest",
    "CasehardError",
    "Check",
    "Difference",
    "EnclaveImage",
    "Execution",
    "ExemptCode",
    "GadgetCensus",
    "GadgetFilter",
    "Hardening",
    "InputError",
    "Inspection",
    "Location",
    "Options",
    "Part",
    "PartList",
    "PointerArgument",
    "Policy",
    "PolicyError",
    "PrivilegedCode",
    "Proof",
    "Property",
    "Range",
    "RefusalError",
    "Status",
    "Task",
    "TaskRules",
    "Verification",
    "attest",
    "boot_test",
    "check",
    "diff",
    "enclave",
    "find_parts",
    "gadgets",
    "harden",
    "init",
    "inspect",
    "load_policy",
    "locate",
    "prove",
    "run",
    "verify",
]
