"""The instructions that translated code hands over: the rare ones, and those that may trap or reach a device."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from casehard.emulation.masked_core.board import Board
from casehard.emulation.masked_core.events import Cause, TrapError
from casehard.emulation.masked_core.fetch import Fetcher, Operation
from casehard.emulation.masked_core.privileged import Privileged
from casehard.emulation.masked_core.semihosting import Semihosting
from casehard.emulation.masked_core.state import MACHINE, WORD, State
from casehard.emulation.masked_core.translation import LOADS, OPPOSITES, STORES
from casehard.isa.riscv.arithmetic import signed
from casehard.isa.riscv.ecr import next_mask
from casehard.isa.riscv.registers import NUMBERS, ZERO

_A0, _A1 = NUMBERS["a0"], NUMBERS["a1"]
_signed = partial(signed, bits=32)
_ATOMICS: dict[str, Callable[[int, int], int]] = {
    "amoswap.w": lambda old, new: new, "amoadd.w": operator.add,
    "amoxor.w": operator.xor, "amoand.w": operator.and_, "amoor.w": operator.or_,
    "amomin.w": partial(min, key=_signed), "amomax.w": partial(max, key=_signed), "amominu.w": min, "amomaxu.w": max,
}  # fmt: skip


class Interpreter:
    def __init__(
        self,
        state: State,
        registers: memoryview,
        fetcher: Fetcher,
        board: Board,
        privileged: Privileged,
        semihosting: Semihosting,
    ) -> None:
        self._state, self._registers, self._fetcher = state, registers, fetcher
        self._board, self._privileged, self._semihosting = board, privileged, semihosting
        self._handlers: dict[str, Callable[[Operation], None]] = {
            **dict.fromkeys(LOADS, self._load),
            **dict.fromkeys(STORES, self._store),
            **dict.fromkeys((*OPPOSITES, "jal", "jalr"), self._misaligned_jump),
            **dict.fromkeys((*_ATOMICS, "lr.w", "sc.w"), self._atomic),
            **dict.fromkeys(("csrrw", "csrrs", "csrrc", "csrrwi", "csrrsi", "csrrci"), self._csr),
            "ecall": self._ecall,
            "ebreak": self._ebreak,
            "wfi": self._wfi,
        }

    def step(self) -> None:
        state = self._state
        operation = self._fetcher.fetch(state.pc, state.mask)
        if operation.name == "mret" and state.privilege == MACHINE:
            self._privileged.leave_trap()
        elif handler := self._handlers.get(operation.name):
            handler(operation)
            state.pc, state.mask = state.pc + operation.size, next_mask(state.mask)
        else:
            raise self._illegal(operation)
        state.retired += 1

    def _illegal(self, operation: Operation) -> TrapError:
        """The trap for an illegal instruction. On a masked core mtval stays 0, as the word would give the mask away."""
        return TrapError(Cause.ILLEGAL_INSTRUCTION, 0 if self._fetcher.masked else operation.word)

    def _set(self, register: int, value: int) -> None:
        if register != ZERO:
            self._registers[register] = value & WORD

    def _address(self, operation: Operation) -> int:
        return self._registers[operation.n] + operation.imm & WORD

    def _load(self, operation: Operation) -> None:
        size = LOADS[operation.name]
        value = self._board.load(self._address(operation), size)
        self._set(operation.d, value if operation.name.endswith("u") else signed(value, 8 * size))

    def _store(self, operation: Operation) -> None:
        self._board.store(self._address(operation), STORES[operation.name], self._registers[operation.m])

    def _misaligned_jump(self, operation: Operation) -> None:
        """Raises the error for a misaligned target. Translated code hands over no other jump."""
        target = self._address(operation) & -2 if operation.name == "jalr" else self._state.pc + operation.imm & WORD
        raise self._fetcher.misaligned(target)

    def _atomic(self, operation: Operation) -> None:
        state, name, address = self._state, operation.name, self._address(operation)
        if address % 4:
            raise TrapError(Cause.MISALIGNED_LOAD if name == "lr.w" else Cause.MISALIGNED_STORE, address)
        try:
            result = self._board.load(address, 4)
        except TrapError:
            raise TrapError(Cause.LOAD_ACCESS_FAULT if name == "lr.w" else Cause.STORE_ACCESS_FAULT, address) from None
        if name == "lr.w":
            state.reservation = address, result
        elif name == "sc.w":
            result, state.reservation = int(state.reservation != (address, result)), None
            if not result:
                self._board.store(address, 4, self._registers[operation.m])
        else:
            self._board.store(address, 4, _ATOMICS[name](result, self._registers[operation.m]))
        self._set(operation.d, result)

    def _csr(self, operation: Operation) -> None:
        kind, is_immediate = operation.name[4], operation.name.endswith("i")
        writing = kind == "w" or bool(operation.imm or operation.n)
        if not self._privileged.allows(operation.csr, writing):
            raise self._illegal(operation)
        old = self._privileged.read(operation.csr)
        given = operation.imm if is_immediate else self._registers[operation.n]
        if writing:
            self._privileged.write(operation.csr, {"w": given, "s": old | given, "c": old & ~given}[kind])
        self._set(operation.d, old)

    def _ecall(self, operation: Operation) -> None:
        raise TrapError(Cause.MACHINE_ECALL if self._state.privilege == MACHINE else Cause.USER_ECALL)

    def _ebreak(self, operation: Operation) -> None:
        state = self._state
        if operation.size != 4 or state.privilege != MACHINE or not self._fetcher.is_semihosting(state.pc, state.mask):
            raise TrapError(Cause.BREAKPOINT)
        self._set(_A0, self._semihosting.call(self._registers[_A0], self._registers[_A1]))

    def _wfi(self, operation: Operation) -> None:
        if self._state.privilege != MACHINE:
            raise self._illegal(operation)
        self._privileged.wait()
