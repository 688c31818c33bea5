"""The properties of a hardened image, and the findings that break them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Property(StrEnum):
    """A guarantee that the verifier can derive."""

    STORE_CONFINEMENT = "store-confinement"
    FORWARD_CFI = "forward-cfi"
    RETURN_INTEGRITY = "return-integrity"
    CONTEXT_INTEGRITY = "context-integrity"
    WRITE_XOR_EXECUTE = "write-xor-execute"
    MASKED_FLOW = "masked-flow"
    SEALED_MEMORY = "sealed-memory"
    MEMORY_CONFINEMENT = "memory-confinement"
    CONTROL_CONFINEMENT = "control-confinement"
    ENCLAVE_ISOLATION = "enclave-isolation"
    MEASURED_BOOT = "measured-boot"
    HARDENED_ENCLAVES = "hardened-enclaves"
    DOMAIN_ISOLATION = "domain-isolation"


MASKING_PROPERTIES = (Property.MASKED_FLOW, Property.SEALED_MEMORY)
SFI_PROPERTIES = (Property.MEMORY_CONFINEMENT, Property.CONTROL_CONFINEMENT)  # which stand or fall together
ENCLAVE_PROPERTIES = (Property.ENCLAVE_ISOLATION, Property.MEASURED_BOOT, Property.HARDENED_ENCLAVES)
DOMAIN_PROPERTIES = (Property.DOMAIN_ISOLATION,)
CORE_PROPERTIES = tuple(Property)[:5]  # which each rest on the others


def enclave_properties(any_hardened: bool) -> tuple[Property, ...]:
    """The properties that an image with enclaves can have."""
    return tuple(name for name in ENCLAVE_PROPERTIES if any_hardened or name is not Property.HARDENED_ENCLAVES)


class Status(StrEnum):
    """How far a property was derived."""

    HOLDS = "holds"
    CONDITIONAL = "conditional"
    FAILS = "fails"

    def meets(self, required: Status) -> bool:
        """Whether this status is at least as good as the required one."""
        order = list(Status)
        return order.index(self) <= order.index(required)


@dataclass(frozen=True)
class Rule:
    """Something that an image must not do, as `explain` prints it. One finding makes all of `breaks` fail."""

    id: str
    summary: str
    meaning: str
    remedy: str
    breaks: tuple[Property, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One place where the verifier found a rule broken."""

    rule: str
    address: int
    function: str
    instructions: tuple[str, ...]
    message: str
    remedy: str
    breaks: tuple[Property, ...]


@dataclass(frozen=True)
class Verdict:
    """The status that the verifier derived for one property, beside the one that was claimed or required."""

    name: Property
    status: Status
    claimed: Status | None
    conditions: tuple[str, ...] = ()
