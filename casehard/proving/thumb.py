"""Thumb on a path. VEX gives the arithmetic; accesses, control and the M profile's system instructions are here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER, Access, Flow, Instruction, bits
from casehard.isa.thumb.arithmetic import literal_base
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.effects import stops
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import ALWAYS, ARGUMENTS, CALLEE_SAVED, IP, LR, NAMES, PC, SP
from casehard.proving import vex
from casehard.proving.machine import BY_POINTER, RETURN, Machine, Step
from casehard.proving.path import Path, UnsupportedError
from casehard.proving.terms import LINK, REGISTERS, Value, add, extend, leaf, make, negation, substitute
from casehard.proving.vex import C, N, V, Z
from casehard.runtime.listing import Role, role_of, with_role
from casehard.runtime.thumb import CHECKS, WRITABLE_REGISTERS

if TYPE_CHECKING:
    from casehard.proving.follower import Follower

_HIDDEN = 20
_HINTS = frozenset({"nop", "pld", "pli"})
_SYSTEM = frozenset({
    "cpsie", "cpsid", "mrs", "msr", "svc", "bkpt", "udf", "yield", "wfe", "wfi", "sev", "csdb", "clrex", "dsb", "dmb",
    "isb", "sg", "tt", "ttt",
})  # fmt: skip


def _condition(registers: list[Value], number: int) -> Value:
    """The test for a condition code, on the flags among these registers."""
    if number == ALWAYS:
        return 1
    n, z, c, v = registers[N : V + 1]
    if number < 8:
        test = (z, c, n, v)[number >> 1]
    elif number < 10:
        test = make("and", c, negation(z))
    else:
        test = make("eq", n, v) if number < 12 else make("and", make("eq", n, v), negation(z))
    return negation(test) if number & 1 else test


def _single(path: Path, number: int) -> Value:
    """The value of a single-precision register, as some function of the floating-point state."""
    return leaf("opaque", "single", path.registers[_HIDDEN], number)


def _as_pointer(address: Value) -> Value:
    return address if address is LINK else make("or", address, 1)


class Thumb(Machine):
    names = (*NAMES, "N", "Z", "C", "V", "the floating-point state")
    sp, link, hidden, code_bit = SP, LR, _HIDDEN, 1
    always_live, arguments, results, callee_saved = 1 << SP | 1 << _HIDDEN, ARGUMENTS, ARGUMENTS, CALLEE_SAVED
    preserved = CALLEE_SAVED | 1 << SP

    def decode(self, image: Image, address: int, in_it: bool = False) -> Instruction | None:
        return decode(image.read(address, 4), in_it)

    def cut_to_width(self, register: int, value: Value) -> Value:
        return make("and", value, 1) if N <= register <= V else value

    def may_be_switch(self, instruction: Instruction) -> bool:
        is_return = instruction.access.base == SP if instruction.access else instruction.m == LR
        return instruction.flow is Flow.TABLE or not is_return

    def has_label(self, image: Image, pin: int) -> bool:
        checks = [routine.parameters for routine in with_role(self.manifest.routines, Role.CALL_CHECK)]
        return all(
            image.number(pin - 4) == check.get("label") and 0 <= pin + 1 - check.get("base", 0) < check.get("size", 0)
            for check in checks
        )

    def execute(self, path: Path, instruction: Instruction) -> Step:
        following = path.pc + instruction.size | 1
        if not path.predicates:
            return self._run(path, instruction, following)
        runs = path.decide(_condition(path.registers, path.predicates[0]))
        path.predicates = path.predicates[1:]
        flow, target = self._run(path, instruction, following) if runs else (Flow.NEXT, following)
        return Flow.BRANCH if flow is Flow.NEXT and not path.predicates else flow, target

    def _run(self, path: Path, instruction: Instruction, following: int) -> Step:
        """Runs an instruction whose condition, if it has one, has passed."""
        name = instruction.name
        if instruction.access:
            target = self._access(path, instruction, instruction.access)
            return (Flow.NEXT, following) if target is None else (Flow.JUMP, target)
        if name in _SYSTEM:
            if stops(instruction):
                return Flow.TRAP, following
            self._system(path, instruction)
        elif instruction.flow is not Flow.NEXT:
            return self._transfer(path, instruction, following)
        elif name == "it":
            path.predicates = tuple(it_conditions(instruction.operands["c"]))
        elif instruction.reads >> PC & 1:
            path.set(instruction.d, self._with_pc(path, instruction))
        elif name not in _HINTS:
            self._compute(path, instruction)
        return Flow.NEXT, following

    def _compute(self, path: Path, instruction: Instruction) -> None:
        if instruction.syntax.startswith("vmov {t}, {v}"):
            path.set(instruction.operands["t"], _single(path, instruction.operands["v"]))
        elif instruction.name[0] == "v" or (results := vex.results(instruction.code)) is None:
            self.opaque(path, instruction)
        else:
            before = dict(zip(REGISTERS, path.registers, strict=False))
            for register, result in results.items():
                if register < N or instruction.sets_flags:
                    path.set(register, substitute(result, before))

    def _with_pc(self, path: Path, instruction: Instruction) -> Value:
        """The result of an instruction that computes from pc."""
        if instruction.imm is not None:
            return add(literal_base(path.pc), -instruction.imm if instruction.name == "subw" else instruction.imm)
        first, second = (path.pc + 4 if n == PC else path.registers[n] for n in (instruction.n, instruction.m))
        return second if instruction.name == "mov" else make("add", first, second)

    def _transfer(self, path: Path, instruction: Instruction, following: int) -> Step:
        """Runs a branch, a call or a table jump."""
        name, registers = instruction.name, path.registers
        fixed = add(path.pc | 1, instruction.imm or 0)
        if name in ("cbz", "cbnz"):
            is_zero = path.decide(make("eq", registers[instruction.n], 0))
            return Flow.BRANCH, fixed if is_zero == (name == "cbz") else following
        if instruction.flow is Flow.BRANCH:
            return Flow.BRANCH, fixed if path.decide(_condition(registers, instruction.operands["c"])) else following
        if name in ("bl", "blx"):
            target = fixed if name == "bl" else registers[instruction.m]
            path.set(LR, leaf("site", following))
            return Flow.CALL, target
        if name in ("tbb", "tbh"):
            base = path.pc + 4 if instruction.n == PC else registers[instruction.n]
            entry = make("add", base, make("shl", registers[instruction.m], int(name == "tbh")))
            return Flow.JUMP, add(make("shl", path.load(entry, 2 if name == "tbh" else 1), 1), path.pc + 5)
        if name in ("mov", "add"):
            return Flow.JUMP, _as_pointer(self._with_pc(path, instruction))
        if name == "b" or (name == "bx" and instruction.m != PC):
            return Flow.JUMP, fixed if name == "b" else registers[instruction.m]
        raise UnsupportedError(f"there is no model of {name}")

    def _system(self, path: Path, instruction: Instruction) -> None:
        """Runs a system instruction. Only saving and restoring the flags is modelled; any other is an event."""
        name, special = instruction.name, instruction.operands.get("k")
        flags = path.registers[N : V + 1]
        if name == "mrs" and special == 0:
            packed: Value = make("and", leaf("opaque", "sticky flags", path.registers[_HIDDEN]), 0x0FFF_FFFF)
            for position, flag in enumerate(flags):
                packed = make("or", packed, make("shl", make("and", flag, 1), 31 - position))
            path.set(instruction.d, leaf("apsr", packed, *flags))
        elif name == "msr" and special is None and "nzcv" in instruction.syntax:
            self._write_flags(path, path.registers[instruction.n], instruction)
        else:
            detail = special if special is not None else instruction.imm
            kind = name if detail is None else f"{name} {detail}"
            result = path.system(kind, *(path.registers[number] for number in bits(instruction.reads)))
            for position, number in enumerate(bits(instruction.writes)):
                path.set(number, leaf("result", result, position))

    def _write_flags(self, path: Path, value: Value, instruction: Instruction) -> None:
        if not isinstance(value, int) and value.op == "apsr":
            path.registers[N : V + 1] = value.args[1:]
        else:
            self.opaque(path, instruction)

    def _access(self, path: Path, instruction: Instruction, access: Access) -> Value | None:
        """Runs a load or store. Returns what it loads into pc, if anything."""
        registers, name, width = path.registers, instruction.name, access.width
        base = literal_base(path.pc) if access.base == PC else registers[access.base]
        start = add(base, access.offset)
        if access.index != NO_REGISTER:
            start = make("add", start, make("shl", registers[access.index], access.shift))
        addresses = [add(start, width * position) for position in range(len(access.registers))]
        if access.exclusive or name.startswith(("lda", "stl")):
            stored = [registers[access.registers[0]]] if access.store else []
            result = path.system(name, start, *stored)
            for number in bits(instruction.writes):
                path.set(number, result)
            return None
        loaded: list[Value] = []
        if access.store:
            values = [_single(path, n) if access.floating else registers[n] for n in access.registers]
            if access.writeback < 0:  # a push makes room first
                path.set(access.base, add(base, access.writeback))
            for address, value in zip(addresses, values, strict=True):
                path.store(address, width, value)
        elif access.unprivileged and self._probes(path, instruction):
            loaded = [path.junk("probe")]
        else:
            for address in addresses:
                value = path.load(address, width, is_literal=access.base == PC)
                loaded.append(extend(value, width, is_signed=True) if name.startswith("ldrs") else value)
        if access.writeback:
            path.set(access.base, add(base, access.writeback))
        return self._deliver(path, access, loaded)

    def _deliver(self, path: Path, access: Access, loaded: list[Value]) -> Value | None:
        """Puts loaded values into their registers. Returns the one for pc, if there is one."""
        for number, value in zip(access.registers, loaded, strict=False):
            if access.floating:
                path.set(_HIDDEN, leaf("opaque", "with single", path.registers[_HIDDEN], number, value))
            elif number == PC:
                return value
            else:
                path.set(number, value)
        return None

    def _probes(self, path: Path, load: Instruction) -> bool:
        """Whether an unprivileged load is only the check of the exclusive store that follows it."""
        store = self.decode(path.image, path.pc + load.size)
        return bool(store and store.name.startswith(("strex", "stlex")) and store.n == load.n != load.operands["t"])

    def routine(self, path: Follower, name: str, offset: int) -> tuple[str, Value] | Step | None:
        registers, is_armv6m, role = path.registers, self.manifest.arch == "armv6m", role_of(name)
        if name in CHECKS and (offset == 0 or (is_armv6m and offset == 2)):
            if offset:  # the caller has made the routine's first push
                path.set(0, path.load(registers[SP], 4))
                path.set(1, path.load(add(registers[SP], 4), 4))
                path.set(SP, add(registers[SP], 8))
            target = registers[CHECKS[name]]
            path.spoil(IP, N, Z, C, V)
            return BY_POINTER, target
        if offset:
            return None
        if role in (Role.EXCEPTION_ENTRY, Role.FAULT_FILTER):
            target = registers[LR] if is_armv6m else add(registers[IP], 3)
            if is_armv6m:
                path.set(LR, registers[IP])
            path.set(IP, REGISTERS[IP])  # the architecture leaves it UNKNOWN in a handler, so any value will do
            path.spoil(N, Z, C, V)
            return Flow.JUMP, target
        if role is Role.STORE_CHECK:
            path.spoil(*WRITABLE_REGISTERS, N, Z, C, V)
            return Flow.JUMP, registers[LR]
        if role is Role.STACK_RESET:
            path.set(SP, registers[IP])
            path.spoil(N, Z, C, V)
            return Flow.JUMP, registers[LR]
        return (RETURN, LINK) if role is Role.EXCEPTION_EXIT else None
