"""The parts that the routines gain where the firmware has tasks. Most are ARMv6-M code, and serve every core."""

from __future__ import annotations

from collections.abc import Callable

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.operands import WORD
from casehard.model.memory import MemoryMap
from casehard.model.tasks import TaskPlan
from casehard.runtime.tasks import CURRENT_WORD, MARK_WORD, REACH, TableLayout

LAYOUT = TableLayout(word=4, header=64, row=108)
MARK_SIZE = 4  # before each record
_TOP, _MARK, _FLOOR = 84, 88, 92

Fill = Callable[..., str]


def first_words(plan: TaskPlan) -> dict[int, int]:
    """What the boot stub writes to the table, once that is cleared."""
    header, row, main = plan.table.start, plan.table.start + LAYOUT.header, plan.main_stack.shifted(REACH)
    in_header = {header + 4 * CURRENT_WORD: row, header + 4 * MARK_WORD: main.start}
    return in_header | {row + _TOP: main.end, row + _MARK: main.start, row + _FLOOR: main.start}


class TaskParts:
    def __init__(self, memory: MemoryMap, plan: TaskPlan, core: Core, fill: Fill) -> None:
        self._plan, self._core, self._distance = plan, core, memory.shadow_distance
        self.values = LAYOUT.parameters(memory, plan) | {
            "records": memory.records.start if memory.records else 0,
            "stack_start": memory.stack.start,
            "stash": plan.table.start + 16,
            "distance": memory.shadow_distance & WORD,
            "hint_distance": memory.shadow_distance - 4 & WORD,
            "lowest_frame": memory.stack.start + 4,
            "highest_frame": memory.stack.end - 32,
        }
        self._may_overrun_main = memory.stack.end > plan.main_stack.end and not plan.knows_stacks
        offset = plan.table.start - self.values["records"]
        self.values |= {
            "current": offset + 4 * CURRENT_WORD,
            "mark": offset + 4 * MARK_WORD,
            "stash_offset": offset + 16,
            "frame_span": memory.stack.size - 36,
            "hint_limit": 4 * self.values["row_count"],
            "row_words": LAYOUT.row // 4,
        }
        self._fill: Fill = lambda name, **text: fill(name, self.values, **text)

    def _copy(self, source: str, destination: str, words: int) -> str:
        step = 4 if self._core.is_armv6m else 8
        lists = (", ".join(f"r{4 + n}" for n in range(min(step, words - done))) for done in range(0, words, step))
        return "\n".join(f"ldm {source}!, {{{names}}}\nstm {destination}!, {{{names}}}" for names in lists)

    def _require_listed(self) -> str:
        """The entry is in r4, and the stack from r2 up to r5. A listed stack sets r2, r3 and r5."""
        lines = []
        for number, task in enumerate(self._plan.listed):
            lines += [f"ldr r6, ={task.entry | 1}", "cmp r4, r6", f"bne unlisted_{number}"]
            if task.stack:
                lines += [f"ldr r6, ={task.stack.end}", "cmp r5, r6", f"bhi unlisted_{number}"]
                lines += [f"ldr r6, ={task.stack.start + REACH}", "cmp r2, r6", f"blo unlisted_{number}"]
                lines += ["movs r2, r6", "movs r3, r6", f"ldr r5, ={task.stack.end}"]
            lines += ["b listed", f"unlisted_{number}:"]
        return "\n".join([*lines, "b violation_context", "listed:"] if lines else [])

    def _require_boot(self) -> str:
        count = ["ldr r4, [r0, #12]", f"cmp r4, #{self._plan.at_boot}", "blo booting", "b violation_context"]
        return "\n".join([*count, "booting:"]) * bool(self._plan.at_boot)

    def quick_enter(self) -> str:
        return "" if self._core.is_armv6m else self._fill("quick_enter")

    def _quick_leave(self) -> str:
        pairs = "".join(f"cmp r{mine}, r{8 + n}\nbne unusual\n" for n, mine in enumerate((2, 4, 6, 7)))
        four = f"ldm r3!, {{r2, r4, r6, r7}}\nldm r0!, {{r8-r11}}\n{pairs}"
        copy = self._copy("r2", "r3", 22)
        floor = "ldr r6, [r1, #92]\ncmp r5, r6\nblo unusual" * self._may_overrun_main
        parts = {"compare_four": four, "copy_with_mark": copy, "keep_above_main": floor}
        return "" if self._core.is_armv6m else self._fill("quick_leave", **parts)

    def swap(self) -> str:
        high = "movs r2, r0\nadds r2, r2, #40\n" + "".join(f"mov r{n}, r{n + 4}\n" for n in range(4, 8))
        wipe = "ldr r3, =$\nadds r4, r4, r3\nadds r5, r5, r3\nclear:\nstm r4!, {r6}\ncmp r4, r5\nblo clear"
        start = self._fill(
            "start_task",
            stash_high_registers=f"{high}stm r2!, {{r4-r7}}" * self._core.is_armv6m,
            copy_eight=self._copy("r2", "r3", 8),
            require_listed=self._require_listed(),
            require_boot=self._require_boot(),
            wipe_stack=wipe.replace("$", str(self._distance - REACH & WORD)) * self._plan.has_tokens,
        )
        return self._quick_leave() + self._fill(
            "swap",
            keep_above_main=self._fill("above_main") * self._may_overrun_main,
            last_stashed="r7" if self._core.is_armv6m else "r11",
            copy_to_row=self._copy("r3", "r2", 21),
            copy_to_record=self._copy("r2", "r3", 18),
            start_task=start,
        )

    def switch(self) -> str:
        return self._fill("switch", wipe=self._fill("switch_wipe") * self._plan.has_tokens)

    def in_enter(self) -> dict[str, str]:
        """On ARMv6-M a frame's EXC_RETURN is in its lr or, once the handler has called `enter`, in its ip."""
        locate = "cmp r5, #0\nblt link\nmovs r5, r4\nlink:\nlsls r5, r5, #29\nbpl located\nmrs r3, psp\nlocated:"
        return {
            "room_for_mark": f"adds r1, r1, #{MARK_SIZE}",
            "save_mark": self._fill("task_enter", record="r2" if self._core.is_armv6m else "r1"),
            "first_link": "mov r5, ip",
            "locate": locate,
        }

    def in_leave(self) -> dict[str, str]:
        return {
            "compare_frame": "mov r3, lr\nlsls r3, r3, #29\nmov r3, sp\nbpl popped\nmrs r3, psp\npopped:\ncmp r4, r3",
            "cause": "mov r2, r8",
            "restore_mark": self._fill("task_leave"),
            "free_mark": f"subs r1, r1, #{MARK_SIZE}",
        }

    def restart(self, wipe: Fill) -> str:
        shadow = self._plan.main_stack.shifted(self._distance)
        return self._fill("task_restart", wipe=wipe(shadow.start & ~7, shadow.end) * self._plan.has_tokens)

    def floor(self, register: str) -> str:
        """The lowest sp whose shadow `longjmp` may wipe."""
        mark = "ldr @, ={tasks}\nldr @, [@, #8]\nsubs @, @, #{reach}"
        return (
            (mark if self._plan.knows_stacks else "ldr @, ={area_start}").format(**self.values).replace("@", register)
        )

    def top(self, register: str) -> str:
        """Of the stack that sp is on."""
        lines = ["ldr @, ={main_top}", "cmp sp, @", "bhi on_task", "ldr @, ={main_start}", "cmp sp, @", "blo on_task"]
        lines += ["ldr @, ={main_top}", "b topped", "on_task:", "ldr @, ={tasks}", "ldr @, [@, #4]", "ldr @, [@, #84]"]
        lines.append("subs @, @, #{reach}")
        return "\n".join([*lines, "topped:"]).format(**self.values).replace("@", register)

    def before_hook(self) -> str:
        return "ldr r1, ={tasks}\nldr r2, ={main_floor}\nstr r2, [r1, #8]\n".format(**self.values)

    def foreign_stacks(self) -> str:
        """The last tests of the routine `writable`."""
        lines, restarting = [], {task.stack for task in self._plan.listed if task.restarts}
        for stack in self._plan.stacks:
            lines += [f"ldr r6, ={stack.start}", "cmp r4, r6", f"blo beside_{stack.start}", f"ldr r6, ={stack.end}"]
            lines += [
                "cmp r5, r6",
                f"bhi beside_{stack.start}",
                f"ldr r4, ={stack.end + REACH}",
                f"b foreign_{int(stack in restarting)}",
            ]
            lines.append(f"beside_{stack.start}:")
        lines.append("b violation_store")
        basepri = "" if self._core.is_armv6m else "mrs r5, basepri\norrs r6, r6, r5"
        for restarts, action in enumerate(("b violation_store", "movs r5, #0\nstr r5, [r6, #48]\nstr r5, [r6, #84]")):
            lines.append(self._fill("foreign_stack", restarts=str(restarts), with_basepri=basepri, on_live_task=action))
        return "\n".join(lines)
