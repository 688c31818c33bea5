"""The routines for firmware with tasks, and the parts that the other routines then gain."""

from __future__ import annotations

from collections.abc import Callable

from casehard.isa.riscv.machine import MPP, MPRV
from casehard.isa.riscv.registers import NAMES, SP
from casehard.model.memory import MemoryMap
from casehard.model.tasks import TaskPlan
from casehard.runtime.tasks import CURRENT_WORD, MARK_WORD, REACH, STARTS_WORD, TableLayout

RECORD_WORDS = 35  # the last holds the interrupted stack's mark, once a handler has left that stack
ROUTINES = ("switch", "start", "task_start", "trap_stack", "drop_stack", "leave_main")
_HEADER = {
    "current": CURRENT_WORD, "mark": MARK_WORD, "starts": STARTS_WORD,
    "enabled": 4, "vector": 5, "dropped_sp": 6, "trap_top": 7,
}  # fmt: skip
_INCOMING = 8  # a record of what the kernel has loaded
_ROW = {name: RECORD_WORDS + word for word, name in enumerate(("top", "low", "floor", "hint", "witness", "born"))}

Fill = Callable[..., str]


def layout(xlen: int) -> TableLayout:
    width = xlen // 8
    return TableLayout(width, width * (_INCOMING + RECORD_WORDS + 1), width * (RECORD_WORDS + len(_ROW)))


def parameters(memory: MemoryMap, plan: TaskPlan, xlen: int) -> dict[str, int]:
    width = xlen // 8
    words = _HEADER | _ROW | {"record_mark": RECORD_WORDS - 1, "previous_mark": -1}
    return {
        **layout(xlen).parameters(memory, plan),
        **{name: count * width for name, count in words.items()},
        "records": memory.records.start if memory.records else 0,
        "incoming": plan.table.start + _INCOMING * width,
        "distance": memory.shadow_distance,
        "hint_distance": memory.shadow_distance - width,
        "lowest_sp": memory.stack.start + REACH,
        "misaligned": width - 1,
    }


class TaskParts:
    """`fill` gives a listing from its file, and `text` fills one that is given."""

    def __init__(self, plan: TaskPlan, width: int, confined: bool, fill: Fill, text: Callable[[str], str]) -> None:
        self._plan, self._width, self._confined, self._fill, self._text = plan, width, confined, fill, text

    def _each(self, operation: str) -> str:
        return "\n".join(f"{operation} {NAMES[n]}, {n * self._width}(sp)" for n in range(1, 32) if n != SP)

    def _require_listed(self) -> str:
        """The entry is in a4, and the stack from a0 up to a5. A listed stack sets a0, a1 and a5."""
        lines = []
        for number, task in enumerate(self._plan.listed):
            lines += [f"li t0, {task.entry}", f"bne a4, t0, unlisted_{number}"]
            if task.stack:
                lines += [f"li t0, {task.stack.end}", f"bltu t0, a5, unlisted_{number}"]
                lines += [f"li t1, {task.stack.start + REACH}", f"bltu a0, t1, unlisted_{number}"]
                lines += ["mv a0, t1", "mv a1, t1", "mv a5, t0"]
            lines += ["j listed", f"unlisted_{number}:"]
        return "\n".join([*lines, "j refuse", "listed:"] if lines else [])

    def switch(self, set_gp: str) -> str:
        count = "lx t0, $starts(s1)\nli t1, $at_boot\nbgeu t0, t1, refuse"
        wipe = "li t0, $distance\naddi t0, t0, -$reach\nadd a0, a0, t0\nadd a5, a5, t0\n"
        wipe += "clear:\nsx zero, 0(a0)\naddi a0, a0, $width\nbltu a0, a5, clear"
        start = self._fill(
            "start_task",
            require_listed=self._require_listed(),
            require_boot=self._text(count) * bool(self._plan.at_boot),
            wipe_stack=self._text(wipe) * self._plan.has_tokens,
        )
        offsets = range(0, (RECORD_WORDS - 1) * self._width, self._width)
        return self._fill(
            "switch",
            unconfine=f"li sp, {MPRV}\ncsrc mstatus, sp" * self._confined,
            confine=f"li sp, {MPRV}\ncsrs mstatus, sp" * self._confined,
            set_gp=set_gp,
            save_registers=self._each("sx"),
            reload_registers=self._each("lx"),
            copy_record="\n".join(f"lx t0, {offset}(a2)\nsx t0, {offset}(a3)" for offset in offsets),
            start_task=start,
        )

    def start(self) -> str:
        return self._fill("start", stay_in_machine_mode=f"li t0, {MPP}\ncsrs mstatus, t0" * (not self._confined))

    def drop_stack(self, alignment: int, by_function: bool) -> str:
        """Below a function that a handler has called, frames with tokens could be left behind."""
        outside = "li t2, $records\nlx t1, 0(t2)\naddi t2, t2, $header\nbne t1, t2, lost\n"
        first = self._text(outside) * (by_function and self._plan.has_tokens)
        return first + self._fill("drop_stack", alignment=alignment)

    def in_boot(self) -> str:
        lines = ["li t3, $tasks", "li t4, $tasks_end", "mv t0, t3", "blank:", "sx zero, 0(t3)", "addi t3, t3, $width"]
        lines += ["bltu t3, t4, blank", "csrr t1, mtvec", "sx t1, $vector(t0)", "li t3, $rows", "sx t3, $current(t0)"]
        lines += ["li t1, $main_floor", "sx t1, $mark(t0)", "sx t1, $low(t3)", "sx t1, $floor(t3)"]
        return self._text("\n".join([*lines, "li t1, $above_main", "sx t1, $top(t3)"]))

    def in_enter(self) -> str:
        """The handler starts on the interrupted stack, which a leaf may have taken below the mark."""
        below = "j violation_stack" if self._plan.knows_stacks else "sx s0, $mark(a4)"
        lines = ["sx zero, $record_mark(sp)", "li a4, $tasks", "lx a5, $mark(a4)", "bgeu s0, a5, owned", below]
        return self._text("\n".join([*lines, "owned:"]))

    def in_leave(self) -> str:
        """Neither the handler's stack nor the interrupted one may have run into the other."""
        lines = ["lx t2, $record_mark(sp)", "beqz t2, same_stack", "li t0, $tasks", "lx gp, $mark(t0)"]
        lines += ["sx t2, $mark(t0)", "lx t0, $current(t0)", "lx t0, $floor(t0)", "bltu t2, t0, violation_stack"]
        lines += ["li t2, $main_floor", "bltu gp, t2, violation_stack", "same_stack:"]
        return self._text("\n".join(lines))

    def in_restart(self) -> str:
        lines = ["li t3, $tasks", "lx t3, $current(t3)", "lx t3, $hint(t3)", "bnez t3, violation_stack"]
        return self._text(
            "\n".join([*lines, "li t3, $first_sp", "bne t1, t3, as_given", "li t1, $main_top", "as_given:"])
        )

    def in_resume(self) -> dict[str, str]:
        floor = (
            "li t3, $tasks\nlx t3, $mark(t3)\naddi t3, t3, -$reach" if self._plan.knows_stacks else "li t3, $area_start"
        )
        top = ["li t4, $main_start", "bltu sp, t4, on_task", "li t4, $main_top", "bgeu t4, sp, topped", "on_task:"]
        top += ["li t4, $tasks", "lx t4, $current(t4)", "lx t4, $top(t4)", "addi t4, t4, -$reach", "topped:"]
        return {
            "lowest": self._text(floor),
            "highest": self._text("\n".join(top)),
            "same_stack": "bltu t5, sp, abandoned",
        }

    def before_hook(self) -> str:
        return self._text("li t0, $tasks\nli t1, $main_floor\nsx t1, $mark(t0)\n")

    def foreign_stacks(self, first: str, last: str, scratch: str) -> str:
        """The last tests of a store's check. Code that runs with interrupts off counts as the kernel."""
        lines, restarting = [], {task.stack for task in self._plan.listed if task.restarts}
        for number, stack in enumerate(self._plan.stacks):
            lines += [f"li {scratch}, {stack.start}", f"bltu {first}, {scratch}, beside{number}"]
            lines += [f"li {scratch}, {stack.end}", f"bgeu {last}, {scratch}, beside{number}"]
            lines += [f"li {first}, {stack.end + REACH}", f"j foreign{int(stack in restarting)}", f"beside{number}:"]
        lines.append("j refuse")
        cancel = f"sx zero, $top({scratch})\nsx zero, $x2({scratch})\nj allowed"
        for restarts, action in enumerate(("j refuse", cancel)):
            lines += [
                f"foreign{restarts}:",
                f"csrr {last}, mstatus",
                f"andi {last}, {last}, 8",
                f"beqz {last}, allowed",
            ]
            lines += [f"li {scratch}, $tasks", f"lx {scratch}, $current({scratch})", f"lx {last}, $top({scratch})"]
            lines += [f"beq {last}, {first}, allowed", f"li {scratch}, $rows", f"owner{restarts}:"]
            lines += [
                f"addi {scratch}, {scratch}, $row_size",
                f"li {last}, $rows_end",
                f"bgeu {scratch}, {last}, allowed",
            ]
            lines += [f"lx {last}, $top({scratch})", f"bne {last}, {first}, owner{restarts}", action]
        return self._text("\n".join(lines))
