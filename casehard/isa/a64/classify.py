"""The flow and traits of an A64 instruction, read from its text."""

from __future__ import annotations

import re

from casehard.isa import summary as trait
from casehard.isa.a64.system import is_system, system_traits
from casehard.isa.instruction import Flow
from casehard.isa.summary import Summary

_KEYS = ("", "aa", "ab", "aaz", "abz")  # the forms that authenticate their target
_FLOWS = {
    "b": Flow.JUMP,
    "bl": Flow.CALL,
    **dict.fromkeys(("bc", "cbz", "cbnz", "tbz", "tbnz"), Flow.BRANCH),
    **{name + key: Flow.INDIRECT_JUMP for name in ("br", "ret", "eret", "drps") for key in _KEYS},
    **{f"blr{key}": Flow.INDIRECT_CALL for key in _KEYS},
    **dict.fromkeys(("svc", "hvc", "smc"), Flow.SYSTEM_CALL),
    **dict.fromkeys(("brk", "hlt", "udf", "dcps1", "dcps2", "dcps3", "tcancel"), Flow.TRAP),
}
WITHOUT_FLAG_SUFFIX = {f"{name}s": name for name in ("add", "sub", "adc", "sbc", "and", "bic", "neg", "ngc")}
_ATOMICS = ("swp", "ldadd", "ldclr", "ldeor", "ldset", "ldsmax", "ldsmin", "ldumax", "ldumin")
_STORES = ("st", "cas", "cpy", "set", *_ATOMICS)
_LOADS = ("ld", "cas", "cpy", "swp")
_STORES_WITH_STATUS = ("stx", "stlx", "st64bv")
_NO_DESTINATION = ("cmp", "cmn", "tst", "ccm", "cterm", "rmif", "setf", "wfe", "wfi", "st")
_PRIVILEGED = ("hvc", "smc", "ldgm", "stgm", "stzgm")
_GENERAL = re.compile(r"\b(?:[xw]\d+|w?sp)\b")
_ADDRESS = re.compile(r"(?<!\w)\[(sp|[xz]\d+)")
_LINK = ("x30", "w30")
_STACK = ("sp", "wsp")


def _transfer_traits(name: str, operands: str, flow: Flow) -> int:
    if name.startswith(("eret", "drps")):
        return trait.RETURNS | trait.PRIVILEGED | trait.CHANGES_MODE
    traits = trait.SETS_LINK if flow in (Flow.CALL, Flow.INDIRECT_CALL) else 0
    if flow in (Flow.INDIRECT_JUMP, Flow.INDIRECT_CALL) and operands.partition(",")[0] in ("", "x30"):
        traits |= trait.VIA_LINK | trait.RETURNS if flow is Flow.INDIRECT_JUMP else trait.VIA_LINK
    return traits | trait.RETURNS if name.startswith("ret") else traits


def _destinations(name: str, operands: str) -> list[str]:
    """The general registers that it writes, apart from a base that is written back."""
    parts = operands.partition("[")[0].split(", ")
    if name.startswith(_ATOMICS):
        written = parts[1:2]
    elif name.startswith(("ldp", "ldnp", "ldxp", "ldaxp", "casp")):
        written = parts[:2]
    elif name.startswith(_NO_DESTINATION) and not name.startswith(_STORES_WITH_STATUS):
        written = []
    else:
        written = parts[:1]
    return [register for register in written if _GENERAL.fullmatch(register)]


def _memory_traits(name: str, operands: str, base: str, destinations: list[str]) -> int:
    traits = 0
    if name.startswith(_STORES):
        traits |= trait.STORES if base == "sp" else trait.STORES | trait.WRITES
    if name.startswith(_LOADS) and (base != "sp" or destinations):
        traits |= trait.LOADS if base == "sp" else trait.READS
    write_back = operands.rpartition("]")[2]  # "!", or the step that follows the brackets
    if base == "sp" and "x" in write_back[:3]:
        traits |= trait.PIVOTS
    return traits | trait.SETS_LINK if base == "x30" and write_back else traits


def _data_traits(word: int, name: str, operands: str) -> int:
    """The traits of an instruction that does not branch."""
    destinations = _destinations(name, operands)
    traits = trait.SETS_LINK if any(register in _LINK for register in destinations) else 0
    if is_system(word):
        return traits | system_traits(word, name, operands)
    if address := _ADDRESS.search(operands):
        return traits | _memory_traits(name, operands, address[1], destinations)
    if not destinations:
        return traits
    source = operands.partition(", ")[2]
    if destinations[0] in _STACK and not (name in ("add", "sub", "mov") and re.fullmatch(r"sp(, #.*)?", source)):
        traits |= trait.PIVOTS
    copies = name == "mov" and _GENERAL.fullmatch(source) and source != destinations[0]
    return traits | trait.MOVES if copies else traits


def classify(word: int, mnemonic: str, operands: str, distance: int | None) -> Summary:
    """The summary of an instruction, from its word and Capstone's text for it."""
    name, _, condition = mnemonic.partition(".")
    flow = _FLOWS.get(name, Flow.NEXT)
    if condition and flow is not Flow.NEXT:
        flow = Flow.JUMP if condition in ("al", "nv") else Flow.BRANCH
    traits = trait.PRIVILEGED if name in _PRIVILEGED else 0
    if flow is Flow.NEXT:
        return Summary(4, WITHOUT_FLAG_SUFFIX.get(name, name), flow, traits | _data_traits(word, name, operands))
    return Summary(4, name, flow, traits | _transfer_traits(name, operands, flow), flow is Flow.BRANCH, distance)
