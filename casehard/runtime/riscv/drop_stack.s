# Comes before a handler of the kernel loads sp from a saved context. Goes back to t0.
    .role stack_drop
    .parameters alignment
    .clobbers t1-t3
    .requires has_tasks
    .include "macros.inc"
    drop_stack
