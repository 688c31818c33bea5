# Comes before a function of the kernel loads sp from a saved context. Goes back to t0.
    .role main_stack_drop
    .parameters alignment
    .clobbers t1-t3
    .requires has_tasks
    .include "macros.inc"
    .if has_cookies             # below a function that a handler has called, frames with cookies could be left behind
    li t2, $records_start
    lx t1, $Header.FREE(t2)
    addi t2, t2, $Header.SIZE
    bne t1, t2, lost
    .endif
    drop_stack
