"""Until the callers have moved to `records`."""

from casehard.runtime.riscv import records

layout = records.layout
ROUTINES = ("switch", "start", "task_start", "trap_stack", "drop_stack", "leave_main")
