"""Hardens Cortex-M firmware without its source, and verifies the result."""

from casehard.api import gadgets, harden, inspect, verify
from casehard.model.errors import CasehardError, InputError, RefusalError
from casehard.model.findings import Property, Status
from casehard.model.options import Options
from casehard.model.ranges import Range
from casehard.reports.results import GadgetCensus, Hardening, Inspection, Verification

__version__ = "0.1.0"
__all__ = [
    "CasehardError",
    "GadgetCensus",
    "Hardening",
    "InputError",
    "Inspection",
    "Options",
    "Property",
    "Range",
    "RefusalError",
    "Status",
    "Verification",
    "gadgets",
    "harden",
    "inspect",
    "verify",
]
