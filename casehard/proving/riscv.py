"""RV32 on a path. angr's VEX has only RV64, so the arithmetic is here, and is tested against an emulator."""

from __future__ import annotations

from typing import TYPE_CHECKING

from casehard.image.image import Image
from casehard.isa.instruction import Access, Flow, Instruction, bits
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.machine import FREE_STATUS_BITS, MPP, MPRV, MSCRATCH, MSTATUS, MTVEC, written_csr
from casehard.isa.riscv.registers import A0, A1, ARGUMENTS, CALLEE_SAVED, GP, NAMES, RA, SP, T0, T1, T2, TP, ZERO
from casehard.model.manifest import Manifest
from casehard.proving.follower import Follower
from casehard.proving.machine import BY_POINTER, RETURN, Machine, Step
from casehard.proving.path import Path, UnsupportedError
from casehard.proving.terms import ENTRY_SP, LINK, REGISTERS, WORD, Term, Value, add, extend, leaf, make, negation
from casehard.runtime import riscv as routines
from casehard.runtime.listing import Role, role_of, with_role
from casehard.runtime.riscv.records import Header

if TYPE_CHECKING:
    from collections.abc import Callable

_HIDDEN = 32
_KEPT_CSRS = {MTVEC: 33, MSCRATCH: 34}  # as registers, because the hardened image keeps them in memory
_SCRATCH_OF_ROUTINES = (T1, T2, 28, 29, 30)
_PLAIN = {
    "add": "add", "addi": "add", "sub": "sub", "and": "and", "andi": "and", "or": "or", "ori": "or", "xor": "xor",
    "xori": "xor", "slt": "lts", "slti": "lts", "sltu": "ltu", "sltiu": "ltu", "slli": "shl", "srli": "shr",
    "srai": "sar", "mul": "mul", "mulh": "mulhs", "mulhu": "mulhu",
}  # fmt: skip
_COMPOSED: dict[str, Callable[[Value, Value], Value]] = {
    "sll": lambda a, b: make("shl", a, make("and", b, 31)),
    "srl": lambda a, b: make("shr", a, make("and", b, 31)),
    "sra": lambda a, b: make("sar", a, make("and", b, 31)),
    "div": lambda a, b: make("ite", b, make("divs", a, b), WORD),
    "divu": lambda a, b: make("ite", b, make("divu", a, b), WORD),
    "rem": lambda a, b: make("sub", a, make("mul", make("divs", a, b), b)),
    "remu": lambda a, b: make("sub", a, make("mul", make("divu", a, b), b)),
    "mulhsu": lambda a, b: make("sub", make("mulhu", a, b), make("and", make("sar", a, 31), b)),
    "sh1add": lambda a, b: make("add", make("shl", a, 1), b),
    "sh2add": lambda a, b: make("add", make("shl", a, 2), b),
    "sh3add": lambda a, b: make("add", make("shl", a, 3), b),
}
_TESTS = {"beq": "eq", "bne": "eq", "blt": "lts", "bge": "lts", "bltu": "ltu", "bgeu": "ltu"}
_SEMIHOSTING = 0x01F0_1013  # the shift that marks the ebreak behind it as a request
_ILLEGAL = b"\xff\xff"  # on any core
_LOADS, _STORES = ("lb", "lbu", "lh", "lhu", "lw"), ("sb", "sh", "sw")


def _is_aligned(value: Value) -> bool:
    """Whether a value is known to be a multiple of four, as sp always is."""
    if isinstance(value, int):
        return value % 4 == 0
    if value.op in ("add", "sub", "and"):
        return (any if value.op == "and" else all)(map(_is_aligned, value.args))
    is_scaled = value.op == "shl" and isinstance(value.args[1], int) and value.args[1] >= 2
    return is_scaled or value in (ENTRY_SP, REGISTERS[SP])


class RiscV(Machine):
    names = (*NAMES, "the floating-point state", "mtvec", "mscratch")
    sp, link, hidden, code_bit = SP, RA, _HIDDEN, 0
    always_live = 1 << SP | 1 << GP | 1 << TP | 7 << _HIDDEN
    arguments, results, callee_saved = ARGUMENTS, 1 << A0 | 1 << A1, CALLEE_SAVED
    preserved = CALLEE_SAVED | 1 << SP | 1 << GP | 1 << TP

    def __init__(self, manifest: Manifest, isa: str | None) -> None:
        super().__init__(manifest)
        self._core, records = Core.from_isa_string(32, isa), manifest.memory.records
        words = {Header.MTVEC: MTVEC, Header.MSCRATCH: MSCRATCH}
        self._kept: dict[Value, int] = {records.start + 4 * n: _KEPT_CSRS[csr] for n, csr in words.items() if records}
        self._is_confined = any(routine.parameters.get("confined") for routine in manifest.routines)

    def decode(self, image: Image, address: int, in_it: bool = False) -> Instruction | None:
        code = image.read(address, 4)
        return decode(bytes(2), Core.least(32, compressed=True)) if code[:2] == _ILLEGAL else decode(code, self._core)

    def may_be_switch(self, instruction: Instruction) -> bool:
        return instruction.name == "jalr" and instruction.n not in (RA, T0)

    def has_label(self, image: Image, pin: int) -> bool:
        checks = [routine.parameters for routine in with_role(self.manifest.routines, Role.CALL_CHECK)]
        return all(
            image.number(pin - 2, 2) == check.get("label") and 0 <= pin - check.get("base", 0) < check.get("size", 0)
            for check in checks
        )

    def execute(self, path: Path, instruction: Instruction) -> Step:
        name, following, immediate = instruction.name, path.pc + instruction.size, (instruction.imm or 0) & WORD
        first, second = (path.registers[number] if number > ZERO else 0 for number in (instruction.n, instruction.m))
        result: Value | None = None
        if name == "andi" and instruction.imm == -4 and _is_aligned(first):
            result = first
        elif name in _PLAIN:
            result = make(_PLAIN[name], first, second if instruction.imm is None else immediate)
        elif name in _COMPOSED:
            result = _COMPOSED[name](first, second)
        elif name in ("lui", "auipc"):
            result = add(immediate, path.pc if name == "auipc" else 0)
        elif name in _TESTS:
            test = make(_TESTS[name], first, second)
            is_taken = path.decide(negation(test) if name in ("bne", "bge", "bgeu") else test)
            return Flow.BRANCH, add(path.pc, immediate) if is_taken else following
        elif name in ("jal", "jalr"):
            if instruction.d != ZERO:
                path.set(instruction.d, leaf("site", following))
            return Flow.CALL if instruction.d == RA else Flow.JUMP, add(path.pc if name == "jal" else first, immediate)
        elif name == "ebreak" and path.image.number(path.pc - 4) != _SEMIHOSTING:
            path.system(name)
            return Flow.BRANCH, following
        elif name == "mret":
            return Flow.JUMP, leaf("trap return")
        elif instruction.access and not name.startswith("c"):
            result = self._access(path, instruction, instruction.access, add(first, immediate), second)
        elif name.startswith("csrr"):
            result = self._csr(path, instruction, first if instruction.imm is None else immediate)
        else:
            self._other(path, instruction)
        if result is not None and instruction.d > ZERO:
            path.set(instruction.d, result)
        return Flow.TRAP if name == "unimp" else Flow.NEXT, following

    def _other(self, path: Path, instruction: Instruction) -> None:
        """Runs an instruction that has no arithmetic here: its result is opaque, or it is an event."""
        name = instruction.name
        if instruction.flow in (Flow.INDIRECT_JUMP, Flow.INDIRECT_CALL) or name.startswith(("cm.", "ecr.")):
            raise UnsupportedError(f"there is no model of {name}")
        if name.startswith("f") and not name.startswith("fence"):
            self.opaque(path, instruction)
        elif instruction.d > ZERO:
            sources = (path.registers[n] if n > ZERO else 0 for n in (instruction.n, instruction.m))
            path.set(instruction.d, leaf("opaque", name, instruction.imm, *sources))
        elif name != "unimp":
            unused = 1 << T0 if name == "ecall" else 0  # only RV32E numbers its calls there
            fence_sets = (str(instruction.operands[key]) for key in "pq" if key in instruction.operands)
            kind = " ".join([name.replace("ebreak", "request"), *fence_sets])
            result = path.system(kind, *(path.registers[number] for number in bits(instruction.reads & ~unused)))
            for position, number in enumerate(bits(instruction.writes)):
                path.set(number, leaf("result", result, position))

    def _access(self, path: Path, instruction: Instruction, access: Access, at: Value, value: Value) -> Value | None:
        """Runs a load, a store or an atomic. Returns the value for its destination register, if it has one."""
        name = instruction.name
        if at in self._kept and isinstance(path, Follower) and name in ("lw", "sw"):
            if access.store:
                path.set(self._kept[at], value)
            return path.registers[self._kept[at]]
        if name in _LOADS:
            loaded = path.load(at, access.size)
            return loaded if name.endswith("u") else extend(loaded, access.size, is_signed=True)
        if name in _STORES:
            path.store(at, access.size, value)
        elif not access.floating:
            return path.system(instruction.syntax.split()[0] + str(instruction.code[3] >> 1 & 3), at, value)
        else:
            for offset in range(0, access.size, 4):
                state, part = path.registers[_HIDDEN], (name[2], access.registers[0], offset)
                if access.store:
                    path.store(add(at, offset), 4, leaf("opaque", state, *part))
                else:
                    path.set(_HIDDEN, leaf("opaque", state, *part, path.load(add(at, offset), 4)))
        return None

    def _csr(self, path: Path, instruction: Instruction, operand: Value) -> Value | None:
        """Runs a CSR instruction, and returns the old value as the firmware sees it."""
        csr, how = instruction.operands["c"], instruction.name[4] if written_csr(instruction) is not None else "r"
        if csr in _KEPT_CSRS and not (self._kept and isinstance(path, Follower)):
            before = path.registers[_KEPT_CSRS[csr]]
            cleared = make("and", before, make("xor", operand, WORD))
            path.set(_KEPT_CSRS[csr], {"w": operand, "s": make("or", before, operand), "c": cleared, "r": before}[how])
            return before
        if csr != MSTATUS or not self._is_confined:
            return path.system(f"csrr{how} {csr:#x}", operand)
        if not isinstance(path, Follower):
            return path.system(f"csrr{how} mstatus", make("and", operand, FREE_STATUS_BITS))
        # The confinement owns the other bits. It lifts itself for a store by clearing mstatus, and then puts it back.
        if how == "w" and operand == 0 and path.lifted is None:
            path.lifted = path.junk("mstatus")
            return path.lifted
        if how == "w" and isinstance(operand, Term) and operand is path.lifted:
            path.lifted = None
            return 0
        seen = path.system(f"csrr{how} mstatus", make("xor", operand, MPRV if how == "w" else 0))
        return make("xor", seen, MPRV | MPP)

    def _store_check(self, path: Follower, registers: list[int]) -> Step:
        """The slow path of an inline check. It comes back unless the store is a violation."""
        first, last, link, scratch = registers
        back, tasks = path.registers[link], self.manifest.memory.tasks
        path.spoil(link, scratch, *((first, last) if tasks and tasks.isolated else ()))
        return Flow.JUMP, back

    def routine(self, path: Follower, name: str, offset: int) -> tuple[str, Value] | Step | None:
        role = role_of(name)
        if role is Role.STORE_CHECK and not offset:
            return self._store_check(path, routines.store_check_registers(name))
        pointer, back = path.registers[T1], path.registers[T2]
        if offset or role not in (Role.CALL_CHECK, Role.STACK_RESET, Role.EXCEPTION_EXIT):
            return None
        if role is Role.EXCEPTION_EXIT:
            return RETURN, LINK
        path.spoil(*_SCRATCH_OF_ROUTINES)
        if role is Role.CALL_CHECK:
            return BY_POINTER, pointer
        path.set(SP, pointer)
        return Flow.JUMP, back
