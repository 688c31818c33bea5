"""The verifier's states as text, for tables that give a state, a few instructions and the state that must follow.

A state is a list of words `NAME=VALUE`. A name is a register, `shadow[OFFSET]`, or a field of the state. A value is a
number, a range `LOW..HIGH`, `entry+N` or `anchor+N` for a stack address, the name of another kind, or `?` for unknown.
"""

from dataclasses import replace

from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.model.tasks import TaskPlan
from casehard.verify.state import Kind, Value

CODE = 0x100
MEMORY = MemoryMap(
    flash=(Range(0, 0x1000),),
    ram=(Range(0x2000_0000, 0x2001_0000),),
    guard=Range(0x2000_7E00, 0x2000_8000),
    stack=Range(0x2000_8000, 0x2000_8200),
    shadow=Range(0x2000_8200, 0x2000_8400),  # 512 bytes above the stack
)
WITH_TASKS = replace(MEMORY, tasks=TaskPlan(MEMORY.stack, MEMORY.stack.end, Range(0x2000_9000, 0x2000_9100)))
WRITABLE = [Range(0x2000_0000, 0x2000_8000)]
_BASES = {"entry": Kind.STACK, "anchor": Kind.ANCHOR}


def value_of(text):
    if text == "?":
        return None
    for name, kind in _BASES.items():
        if text.startswith(name):
            return Value(kind, int(text.removeprefix(name) or "0", 0))
    if text[0].isdigit():
        low, _, high = text.partition("..")
        return Value(Kind.NUMBER, int(low, 0), int(high or low, 0))
    kind, *bounds = text.split(":")
    return Value(Kind[kind.upper()], *(int(bound, 0) for bound in bounds))


def _field_of(name, text):
    if name == "owned" or text == "?":
        return value_of(text)
    return text == "yes" if text in ("yes", "no") else int(text, 0)


def changed(state, words, registers):
    """Returns a copy of the state with what the words say. `registers` holds the names, in the order of the numbers."""
    state = state.copy()
    for name, text in (word.split("=") for word in words.split()):
        if name in registers:
            state.registers[registers.index(name)] = value_of(text)
        elif name.startswith("shadow["):
            state.shadow[int(name[7:-1])] = value_of(text)
            state.shadow = {slot: value for slot, value in state.shadow.items() if value}
        else:
            setattr(state, name, _field_of(name, text))
    return state


def frame_of(state, registers):
    """Returns all that the instruction sets' states have in common, in a form whose differences pytest shows well."""
    fields = "touched shadow armed anchor_at_most anchor_touched anchor_recorded restarted owned below_limit"
    return dict(zip(registers, state.registers, strict=True)) | {name: getattr(state, name) for name in fields.split()}
