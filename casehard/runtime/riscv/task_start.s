# A new task starts here, with its entry in t1. Both that and where it returns to are checked like any call.
    .role task_start
    .clobbers ra, t1
    .requires has_tasks
    addi sp, sp, -16
    sx ra, 0(sp)
    jal ra, check
    lx t1, 0(sp)
    jal ra, check
    j violation_context_in_trap
