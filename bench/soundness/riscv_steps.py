"""The steps of a random RV32 program."""

from __future__ import annotations

from collections.abc import Callable

from bench.soundness.cores import DISTANCE, STACK, VARIABLES, Core
from bench.soundness.programs import Writer
from casehard.isa.riscv.items import Slots

_REGISTERS = ("t0", "t1", "s0", "s1", "a0", "a1", "a5", "t3", "t5", "t6")
_BRANCHES = ("bltu", "bgeu", "bltu", "bgeu", "bltu", "bgeu", "beq", "bne", "blt")


class RiscVWriter(Writer):
    LINK, TRAP = "ra", ".trap"

    def __init__(self, core: Core, number: int) -> None:
        super().__init__(core, number, _REGISTERS)

    def steps(self) -> list[Callable[[], None]]:
        return [*super().steps(), self.arithmetic, self.millicode]

    def can_load(self, register: str) -> bool:
        return register not in ("zero", "sp", "ra")

    def load_constant(self, register: str, value: int) -> None:
        self.emit(f"li {register}, {value}")

    def load_label(self, register: str, label: str) -> None:
        self.emit(f"la {register}, {label}")

    def copy(self, destination: str, source: str) -> None:
        self.emit(f"mv {destination}, {source}")

    def add_to_sp(self, amount: int) -> None:
        self.emit(f"addi sp, sp, {amount}")
        self.depth -= amount

    def jump_to(self, label: str) -> None:
        self.emit(f"j {label}")

    def jump_through(self, register: str) -> None:
        self.emit(f"jr {register}")

    def call_to(self, label: str) -> None:
        self.emit(f"jal ra, {label}" if self.sometimes(0.7) else f"call {label}")

    def millicode(self) -> None:
        """Calls a few instructions through another link register than ra."""
        there = self.new_label()
        link, over = self.destination(), self.new_label()
        self.emit(f"jal {link}, {there}", f"j {over}")
        self.place(there)
        self.interfere()
        self.jump_through(link)
        self.place(over)

    def load_shadow(self, register: str, offset: int) -> None:
        self.emit(
            f"li {register}, {DISTANCE}", f"add {register}, {register}, sp", f"lw {register}, {offset}({register})"
        )

    def store_shadow(self, register: str, offset: int) -> None:
        scratch = self.destination("", register)
        store = f"sw {register}, {offset}({scratch})"
        self.emit(f"li {scratch}, {DISTANCE}", f"add {scratch}, {scratch}, sp")
        if self.core.isolation == "pmp" and self.sometimes(0.95):
            self.emit("csrrw t2, mstatus, zero", store, "csrw mstatus, t2")
        else:
            self.emit(store)

    def save_link(self) -> None:
        self.add_to_sp(-16)
        self.emit("sw ra, 12(sp)")
        self.saved_at = self.depth - 12
        if self.core.isolation == "checks" and self.sometimes(0.95):
            self.check_sp()
        self.store_shadow("ra", 12)

    def arithmetic(self) -> None:
        n, m = self.source("number", "stack"), self.source("number")
        d, shift = self.destination(self.holds.get(n, "")), self.pick((1, 2, 4, 12, 28))
        self.emit(self.pick((
            f"addi {d}, {n}, {self.pick((1, 4, -1, -4, -512, 2047))}", f"andi {d}, {n}, {self.pick((-16, -4, 3, 0))}",
            f"{self.pick(('slli', 'srli', 'srai'))} {d}, {n}, {shift}",
            f"{self.pick(('add', 'add', 'sub', 'and', 'or'))} {d}, {n}, {m}",
        )))  # fmt: skip

    def branch(self) -> None:
        if "number" not in self.holds.values():
            self.constant()
        operands = [self.pick(("sp", self.source(), self.source())), self.pick(("zero", *[self.source("number")] * 4))]
        self.chance.shuffle(operands)
        self.emit(f"{self.pick(_BRANCHES)} {operands[0]}, {operands[1]}, {self.target()}")

    def switch(self) -> None:
        scratch, cases = self.destination("", index := self.destination()), self.pick((1, 2, 3))
        self.emit(f"li {scratch}, {cases}", f"bgeu {index}, {scratch}, violation_store", f"slli {index}, {index}, 2")
        self.interfere()
        start = self.new_label()
        self.emit(f"la {scratch}, {start}", f"add {index}, {index}, {scratch}", f"jr {index}")
        self.place(start)
        table = Slots(tuple(self.new_label() for _ in range(cases)))
        self.emit(table)
        self.label()

    def load(self) -> None:
        base = "sp" if self.sometimes(0.6) else self.source("number", "stack")
        self.emit(f"lw {self.destination()}, {self.pick((0, 4, 8))}({base})")

    def _store_through(self, base: str) -> None:
        self.emit(f"{self.pick(('sw', 'sw', 'sb'))} {self.source()}, {self.pick((0, 0, 0, 4, -4))}({base})")

    def store(self) -> None:
        if self.depth and self.sometimes(0.6):
            self.emit(f"sw {self.source()}, {self.in_frame()}(sp)")
        elif self.core.isolation == "pmp" or self.sometimes(0.3):
            self._store_through(self.source("number", "stack"))

    def checked_store(self) -> None:
        """A check by the routine, by comparisons or by a shift; perhaps something else; and a store."""
        scratch = self.destination("", base := self.source())
        out = self.target() if self.sometimes(0.5) else "violation_store"
        start = VARIABLES.start + self.pick((0, 0, 4, -4, 0x2000, 0x2004))
        if self.core.isolation == "checks" and self.sometimes(0.3):
            self.emit(f"addi t6, {base}, {self.pick((0, 0, -4))}", f"addi t5, {base}, {self.pick((0, 3, 7))}")
            self.emit("jal t4, store_check")
        elif self.sometimes(0.5):
            self.emit(f"{self.pick(('srli', 'srai'))} {scratch}, {base}, {(shift := self.pick((12, 19, 28)))}")
            self.interfere()
            self.emit(f"addi {scratch}, {scratch}, {-min(start >> shift, 2048)}", f"bnez {scratch}, {out}")
            return
        else:
            self.emit(f"li {scratch}, {start}", f"bltu {base}, {scratch}, {out}")
            self.emit(f"li {scratch}, {start + self.pick((64, 0xFFC, 0x1000))}", f"bgeu {base}, {scratch}, {out}")
        self.interfere()
        self._store_through(base)

    def stack_address(self) -> None:
        self.emit(f"addi {self.destination('stack')}, sp, {self.pick((0, -4, -16, -256, -2048))}")

    def check_sp(self) -> None:
        self.load_constant(limit := self.destination("number"), STACK.start + self.pick((0, 0, 0, 8, 64)))
        self.emit(f"bltu sp, {limit}, {self.new_label() if self.sometimes(0.5) else 'violation_store'}")

    def grow_frame(self) -> None:
        """Moves sp to an unknown place between the stack's start and where it is, as for `alloca`."""
        scratch = self.destination("stack", new := self.destination())
        self.emit(f"lw {new}, 0(sp)")
        self.emit(f"andi {new}, {new}, -16", f"li {scratch}, {STACK.start}", f"bltu {new}, {scratch}, violation_store")
        self.emit(f"mv {scratch}, sp", f"bltu {scratch}, {new}, violation_store", f"mv sp, {new}")
        self.holds = {scratch: "stack"}

    def special_register(self) -> None:
        operation, special = self.pick(("csrrw", "csrrs", "csrrc")), self.pick(("mepc", "mcause", "mstatus"))
        source = "zero" if self.sometimes(0.3) else self.source("number")
        self.emit(f"{operation} {self.destination()}, {special}, {source}")
