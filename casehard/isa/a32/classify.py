"""The flow and traits of an A32 or T32 instruction, read from its text."""

from __future__ import annotations

import re
from functools import lru_cache

from casehard.isa import summary as trait
from casehard.isa.a32 import system
from casehard.isa.a32.decode import DATA_PROCESSING, Decoded
from casehard.isa.instruction import Flow
from casehard.isa.printer import CACHED_ENCODINGS
from casehard.isa.summary import Summary

_EXCEPTION_RETURN = trait.RETURNS | trait.PRIVILEGED | trait.CHANGES_MODE
_FLOWS = {
    "b": Flow.JUMP, "bl": Flow.CALL, "cbz": Flow.BRANCH, "cbnz": Flow.BRANCH, "blx": Flow.INDIRECT_CALL,
    "bx": Flow.INDIRECT_JUMP, "bxj": Flow.INDIRECT_JUMP, "eret": Flow.INDIRECT_JUMP, "tbb": Flow.TABLE,
    "tbh": Flow.TABLE, "svc": Flow.SYSTEM_CALL, "smc": Flow.SYSTEM_CALL, "hvc": Flow.SYSTEM_CALL,
    "bkpt": Flow.TRAP, "udf": Flow.TRAP, "hlt": Flow.TRAP, "dcps1": Flow.TRAP, "dcps2": Flow.TRAP, "dcps3": Flow.TRAP,
} | {f"rfe{mode}": Flow.INDIRECT_JUMP for mode in ("ia", "ib", "da", "db")}  # fmt: skip
_DIRECT = (Flow.BRANCH, Flow.JUMP, Flow.CALL)
_STACK = ("push", "pop", "vpush", "vpop")
_STORES = ("st", "vst", "fst", "push", "vpush", "srs", "swp")
_LOADS = ("ld", "vld", "fld", "pop", "vpop", "rfe", "swp", "tb")
_LOADS_OF_PC = ("ldr", "pop", "ldm", "ldmib", "ldmda", "ldmdb")
_NO_DESTINATION = ("cmp", "cmn", "tst", "teq", "bx", "blx", "cb", "mcr", "rfe", "srs", "vld", "vst", "fld", "fst")
_TWO_DESTINATIONS = ("umull", "umlal", "umaal", "smull", "smlal", "smlsld", "vmov")
_ADDITIONS = ("add", "sub", "addw", "subw")
_CORE = re.compile(r"\b(?:r\d+|ip|sp|lr|pc)\b")
_ADDRESS = re.compile(r"\[([a-z]\w+)")  # a digit there would be a vector's lane
_STEPS_BY_REGISTER = re.compile(r"\], -?[a-z]|\[\w+, -?[a-z].*\]!")


def _destinations(name: str, operands: str) -> list[str]:
    """The core registers that it writes, apart from a base that is written back."""
    if name.startswith(("ldm", "pop")):
        return _CORE.findall(operands.partition("{")[2])
    if name.startswith("ld"):
        return _CORE.findall(operands.partition("[")[0])
    if name.startswith(("mrc", "mrrc")):
        return _CORE.findall(operands)
    if name.startswith(_NO_DESTINATION) or (name.startswith("st") and "ex" not in name):
        return []
    if not _CORE.match(operands):
        return []
    return _CORE.findall(operands)[: 2 if name.startswith(_TWO_DESTINATIONS) else 1]


def _base(name: str, operands: str) -> str | None:
    """The register that it loads or stores through."""
    if not name.startswith((*_LOADS, *_STORES)):
        return None
    if name in _STACK:
        return "sp"
    address = _ADDRESS.search(operands)
    return address[1] if address else operands.partition(",")[0].rstrip("!")


def _memory_traits(name: str, operands: str, base: str, destinations: list[str]) -> int:
    """The traits of a load or store through the register `base`."""
    traits = 0
    if name.startswith(_STORES):
        traits |= trait.STORES if base == "sp" else trait.STORES | trait.WRITES
    if name.startswith(_LOADS):
        if base == "sp":
            traits |= trait.LOADS if any(register != "pc" for register in destinations) else 0
            traits |= trait.RETURNS if "pc" in destinations else 0
        elif base != "pc":
            traits |= trait.READS
    if operands.endswith("^") or name.startswith("srs"):  # reaches another mode's registers
        traits |= _EXCEPTION_RETURN if "pc" in destinations else trait.PRIVILEGED
    if base == "sp" and _STEPS_BY_REGISTER.search(operands):
        traits |= trait.PIVOTS
    return traits | trait.SETS_LINK if base == "lr" and _writes_back(operands) else traits


def _writes_back(operands: str) -> bool:
    return "!" in operands or "], " in operands.rpartition("}")[2]


def _data_traits(name: str, operands: str, sets_flags: bool) -> int:
    """The traits of a data-processing instruction."""
    destination, *sources = operands.split(", ")
    adds_constant = name in _ADDITIONS and len(sources) > 1 and sources[1].startswith("#")
    if destination == "pc":
        copies_link = sources == ["lr"] and name == "mov"
        if sets_flags:
            from_link = copies_link or (adds_constant and sources[0] == "lr")
            return _EXCEPTION_RETURN | trait.VIA_LINK if from_link else _EXCEPTION_RETURN
        return trait.VIA_LINK | trait.RETURNS if copies_link else 0
    copies = (name == "mov" and len(sources) == 1) or (adds_constant and sources[1:] == ["#0"])
    return trait.MOVES if copies and _CORE.match(sources[0]) and sources[0] not in (destination, "pc") else 0


def _transfer_traits(name: str, operands: str, flow: Flow) -> int:
    """The traits of a branch, a call or an exception return."""
    if name == "eret" or name.startswith("rfe"):
        return _EXCEPTION_RETURN
    traits = trait.SETS_LINK if flow in (Flow.CALL, Flow.INDIRECT_CALL) else 0
    if operands == "lr":
        traits |= trait.VIA_LINK | trait.RETURNS if flow is Flow.INDIRECT_JUMP else trait.VIA_LINK
    return traits


def _may_write_pc(name: str, operands: str, sets_flags: bool, wide_thumb: bool) -> bool:
    """Whether the architecture lets this instruction write pc. Any other write to pc is UNPREDICTABLE."""
    if name in _LOADS_OF_PC:
        return True
    if wide_thumb:
        return name == "sub" and sets_flags and operands.startswith("pc, lr, #")
    return name in DATA_PROCESSING


@lru_cache(maxsize=CACHED_ENCODINGS)
def _flow_and_traits(name: str, operands: str, sets_flags: bool, wide_thumb: bool) -> tuple[Flow, int] | None:
    """The flow and traits of an instruction, or None if the architecture leaves it unpredictable."""
    flow = Flow.CALL if name == "blx" and "#" in operands else _FLOWS.get(name, Flow.NEXT)
    destinations, base = _destinations(name, operands), _base(name, operands)
    if base == "pc" and _writes_back(operands):
        return None
    traits = trait.SETS_LINK if "lr" in destinations else 0
    if "pc" in destinations:
        if not _may_write_pc(name, operands, sets_flags, wide_thumb):
            return None
        flow = Flow.INDIRECT_JUMP
    elif flow is not Flow.NEXT:
        traits |= _transfer_traits(name, operands, flow)
    if "sp" in destinations and not (name in _ADDITIONS and operands.startswith(("sp, #", "sp, sp, #"))):
        traits |= trait.PIVOTS
    if base:
        traits |= _memory_traits(name, operands, base, destinations)
    elif name in DATA_PROCESSING or name in _ADDITIONS:
        traits |= _data_traits(name, operands, sets_flags)
    elif name in system.NAMES:
        traits |= system.system_traits(name, operands)
    return flow, traits


def classify(decoded: Decoded, thumb: bool) -> Summary | None:
    """The summary of an instruction, or None if the architecture leaves it unpredictable."""
    size, name, operands, line, conditional, sets_flags = decoded
    # Instructions that differ only in a last constant other than zero are alike, unless it picks a system register.
    head, hash_sign, constant = operands.rpartition("#")
    if hash_sign and constant != "0" and name not in system.NAMES:
        operands = f"{head}#{constant.lstrip('-x0123456789abcdef')}"
    found = _flow_and_traits(name, operands, sets_flags, thumb and size == 4)
    if found is None:
        return None
    flow, traits = found
    if flow not in _DIRECT:
        return Summary(size, name, flow, traits, conditional)
    if conditional and flow is Flow.JUMP:
        flow = Flow.BRANCH
    return Summary(size, name, flow, traits, conditional or flow is Flow.BRANCH, line.distance)
