@ A new task starts here, with its entry in ip. Both that and where it returns to are checked like any call.
    .role task_start
    .clobbers r2, r3, ip, lr
    .requires has_tasks
    .include "macros.inc"
    push {r0, lr}
    bl check_ip
    pop {r2, r3}                @ r0 and r1 hold its result
    mov ip, r3
    bl check_ip
    stop_at violation_context
