"""The verifier's rules. An ID keeps its meaning for good."""

from __future__ import annotations

from dataclasses import dataclass

from casehard.model.findings import Property

_ALL = tuple(Property)
_STORES = (Property.STORE_CONFINEMENT, Property.WRITE_XOR_EXECUTE)
_CALLS = (Property.FORWARD_CFI,)
_RETURNS = (Property.RETURN_INTEGRITY,)
_CONTEXT = (Property.CONTEXT_INTEGRITY,)
_AGAIN = "harden the original image again, and do not change the output"


@dataclass(frozen=True)
class Rule:
    id: str
    breaks: tuple[Property, ...]
    remedy: str = _AGAIN


NO_MANIFEST = Rule("no-manifest", _ALL, "harden the image, and keep the output's manifest section")
MEMORY_MAP = Rule("memory-map", _ALL)
UNKNOWN_CODE = Rule("unknown-code", _ALL)
ALTERED_ROUTINE = Rule("altered-routine", _ALL)
UNCONFINED_STORE = Rule("unconfined-store", _STORES, "harden with --pass store-hardening")
MPU_SETTINGS = Rule("mpu-settings", _STORES, "harden with --pass store-hardening")
EXECUTABLE_RAM = Rule("executable-ram", (Property.WRITE_XOR_EXECUTE,))
STACK_GUARD = Rule("stack-guard", _STORES)
UNFILTERED_FAULT = Rule("unfiltered-fault", _STORES, "harden with --pass store-hardening")
UNCHECKED_CALL = Rule("unchecked-call", _CALLS, "harden with --pass cfi")
STRAY_LABEL = Rule("stray-label", _CALLS)
UNPROTECTED_RETURN = Rule("unprotected-return", _RETURNS, "harden with --pass shadow-stack")
SHADOW_MISUSE = Rule("shadow-misuse", _RETURNS)
UNTRUSTED_SP = Rule("untrusted-sp", _RETURNS, "harden with --pass shadow-stack")
SETJMP_TOKEN = Rule("setjmp-token", _RETURNS)
UNDISPATCHED_HANDLER = Rule("undispatched-handler", _CONTEXT, "harden with --pass shadow-stack")
MODE_CHANGE = Rule("mode-change", _CONTEXT + _RETURNS, "keep the firmware privileged and on the main stack")

RULES = tuple(rule for rule in list(globals().values()) if isinstance(rule, Rule))
