"""The steps of a random Thumb program."""

from __future__ import annotations

from collections.abc import Callable

from bench.soundness.cores import DISTANCE, STACK, VARIABLES, Core
from bench.soundness.programs import Writer
from casehard.isa.thumb.items import Switch
from casehard.isa.thumb.registers import NUMBERS

_LOW = tuple(f"r{number}" for number in range(8))
_CONDITIONS = ("eq", "ne", "hs", "lo", "hi", "ls", "hs", "lo", "hi", "ls", "mi", "ge")
_SPECIAL = ("msp", "msp", "msp", "primask", "apsr_nzcvq", "control")


class ThumbWriter(Writer):
    LINK, TRAP = "lr", "udf #255"

    def __init__(self, core: Core, number: int) -> None:
        self._is_armv6m = core.arch == "armv6m"
        super().__init__(core, number, _LOW)

    def steps(self) -> list[Callable[[], None]]:
        steps = [*super().steps(), self.compare, self.compare, self.push_or_pop]
        return steps if self._is_armv6m else [*steps, self.it_block, self.it_block, self.probe]

    def can_load(self, register: str) -> bool:
        return register in _LOW or (not self._is_armv6m and register not in ("sp", "lr", "pc"))

    def load_constant(self, register: str, value: int) -> None:
        self.emit(f"ldr {register}, ={value}")

    def load_label(self, register: str, label: str) -> None:
        self.emit(f"ldr {register}, ={label}+1")

    def copy(self, destination: str, source: str) -> None:
        self.emit(f"mov {destination}, {source}")

    def add_to_sp(self, amount: int) -> None:
        self.emit(f"{'add' if amount > 0 else 'sub'} sp, sp, #{abs(amount)}")
        self.depth -= amount

    def jump_to(self, label: str) -> None:
        self.emit(f"b {label}")

    def jump_through(self, register: str) -> None:
        self.emit(f"bx {register}")

    def call_to(self, label: str) -> None:
        self.emit(f"bl {label}")

    def _shadow_address(self, register: str, offset: int) -> None:
        self.emit(f"ldr {register}, ={DISTANCE + offset}", f"add {register}, {register}, sp")

    def load_shadow(self, register: str, offset: int) -> None:
        scratch = self.destination() if register == "lr" else register
        self._shadow_address(scratch, offset)
        if self._is_armv6m:
            self.emit(f"ldm {scratch}, {{{scratch}}}", f"mov {register}, {scratch}")
        else:
            self.emit(f"ldr.w {register}, [{scratch}]")

    def store_shadow(self, register: str, offset: int) -> None:
        scratch = self.destination("", register)
        self._shadow_address(scratch, offset)
        if self._is_armv6m and register == "lr":
            self.copy(register := self.destination("", scratch), "lr")
        self.emit(f"stm {scratch}!, {{{register}}}" if self._is_armv6m else f"str.w {register}, [{scratch}]")

    def save_link(self) -> None:
        self.emit(f"push {{{self.source()}, lr}}")
        self.depth += 8
        self.saved_at = self.depth - 4
        if self.core.isolation == "checks" and self.sometimes(0.95):
            self.check_sp()
        self.store_shadow("lr", 4)

    def push_or_pop(self) -> None:
        if self.depth and self.sometimes(0.5):
            self.emit(f"pop {{{self.destination()}}}")
            self.depth -= 4
        else:
            self.emit(f"push {{{self.source()}}}")
            self.depth += 4

    def _operation(self) -> str:
        n, m, amount = self.source("number", "stack"), self.source("number"), self.pick((1, 2, 3, 4, 7))
        d = self.destination(self.holds.get(n, ""))
        return self.pick((
            f"adds {d}, {n}, #{amount}", f"subs {d}, {n}, #{amount}", f"adds {d}, {n}, {m}", f"subs {d}, {n}, {m}",
            f"add {d}, {d}, {m}", f"lsls {d}, {m}, #{amount}", f"lsrs {d}, {d}, #{self.pick((1, 4, 12, 28))}",
            f"{self.pick(('ands', 'orrs', 'eors', 'bics'))} {d}, {d}, {m}", f"movs {d}, #{amount}",
        ))  # fmt: skip

    def arithmetic(self) -> None:
        self.emit(self._operation())

    def _compare_any(self) -> None:
        left = "sp" if self.sometimes(0.35) else self.source()
        if left != "sp" and self.sometimes(0.4):
            self.emit(f"cmp {left}, #{self.pick((0, 1, 3, 7, 255))}")
        else:
            self.emit(f"cmp {left}, {self.source('number') if left == 'sp' else self.source('number', 'stack')}")

    def compare(self) -> None:
        if "number" not in self.holds.values():
            self.constant()
        self._compare_any()

    def branch(self) -> None:
        if self.sometimes(0.4):
            self.compare()
            self.interfere()
        self.emit(f"b{self.pick(_CONDITIONS)} {self.target()}")

    def it_block(self) -> None:
        pattern = self.pick(("", "", "t", "e", "te", "ee", "tet"))
        if self.sometimes(0.6):
            self.compare()
        self.emit(f"it{pattern} {self.pick(_CONDITIONS)}")
        for _ in range(len(pattern) + 1):
            self.pick((self.arithmetic, self.constant, self.move, self.load, self._compare_any))()

    def switch(self) -> None:
        index, cases = self.destination(), self.pick((1, 2, 3))
        self.emit(f"cmp {index}, #{cases - 1}", f"{self.pick(('bhi', 'bhi', 'bhs'))} {self.target()}")
        self.interfere()
        if self._is_armv6m:
            self.emit(f"lsls {index}, {index}, #1")
        table = Switch(NUMBERS[index], tuple(self.new_label() for _ in range(cases)))
        self.emit(table)
        self.label()

    def load(self) -> None:
        base = "sp" if self.sometimes(0.6) else self.source("number", "stack")
        self.emit(f"ldr {self.destination()}, [{base}, #{self.pick((0, 4, 8))}]")

    def store(self) -> None:
        if self.depth and self.sometimes(0.6):
            self.emit(f"str {self.source()}, [sp, #{self.in_frame()}]")
        elif self.core.isolation == "mpu" and self.sometimes(0.7):
            self.emit(f"strt {self.source()}, [{self.source('number', 'stack')}]")
        elif self.sometimes(0.5):
            self.load_constant(base := self.destination("number"), self.pick((VARIABLES.start, STACK.end - 8)))
            self._store_through(base)
        elif self.sometimes(0.3):
            self._store_through(self.source("number", "stack"))

    def _store_through(self, base: str) -> None:
        value, offset = self.source(), self.pick((0, 0, 0, 4, 8))
        stores = (f"str {value}, [{base}, #{offset}]", f"strb {value}, [{base}, #{offset}]")
        self.emit(self.pick((*stores, f"stm {base}!, {{{value}}}")))

    def checked_store(self) -> None:
        """A check by the routine, by a comparison or by a shift; perhaps something else; and a store."""
        base = self.source()
        scratch, out = self.destination("", base), self.target()
        start = VARIABLES.start + self.pick((0, 0, 4, -4, 0x2000, 0x2004))
        if self.core.isolation == "checks" and base not in ("r4", "r5", "r6") and self.sometimes(0.3):
            self.emit(f"adds r4, {base}, #{self.pick((0, 0, 4))}", f"movs r5, #{self.pick((1, 4, 8, 12))}")
            self.emit("bl store_check")
            self.holds |= dict.fromkeys(("r4", "r5", "r6", "lr"), "")
        elif self.core.isolation == "checks":
            self.emit(f"ldr {scratch}, ={-start}", f"add {scratch}, {scratch}, {base}")
            self.emit(f"lsrs {scratch}, {scratch}, #{self.pick((4, 8, 12, 13))}")
            self.emit(*self.pick(([f"bne {out}"], [f"cmp {scratch}, #{self.pick((1, 2, 255))}", f"bhs {out}"])))
        else:
            self.emit(f"ldr {scratch}, ={start}", f"cmp {base}, {scratch}", f"blo {out}")
            self.emit(
                f"ldr {scratch}, ={start + self.pick((64, 0xFFC, 0xFFF))}", f"cmp {base}, {scratch}", f"bhi {out}"
            )
        self.interfere()
        self._store_through(base)

    def probe(self) -> None:
        self.emit(f"ldrt {self.destination()}, [sp]")

    def stack_address(self) -> None:
        register, below = self.destination("stack"), self.pick((0, 4, 8, 64, 128))
        if self.sometimes(0.5):
            self.emit(f"mov {register}, sp", f"subs {register}, {register}, #{below}")
        else:
            self.emit(f"ldr {register}, ={-below}", f"add {register}, {register}, sp")

    def check_sp(self) -> None:
        self.load_constant(limit := self.destination("number"), STACK.start + self.pick((0, 0, 0, 8, 64)))
        self.emit(f"cmp sp, {limit}")
        self.interfere()
        self.emit(f"blo {self.new_label() if self.sometimes(0.5) else 'violation_store'}")

    def grow_frame(self) -> None:
        """Moves sp to an unknown place between the stack's start and where it is, as for `alloca`."""
        scratch = self.destination("stack", new := self.destination())
        self.emit(
            f"ldr {new}, [sp, #0]", f"ldr {scratch}, ={STACK.start}", f"cmp {new}, {scratch}", "blo violation_store"
        )
        self.emit(f"mov {scratch}, sp", f"cmp {new}, {scratch}", "bhi violation_store", f"mov sp, {new}")
        self.holds = {scratch: "stack"}

    def special_register(self) -> None:
        special = self.pick(_SPECIAL)
        if self.sometimes(0.2):
            self.emit(f"mrs {self.destination()}, {special.removesuffix('_nzcvq')}")
        else:
            self.emit(f"msr {special}, {self.value_for_sp() if special == 'msp' else self.source('number')}")
            self.holds.pop("lr", None)
