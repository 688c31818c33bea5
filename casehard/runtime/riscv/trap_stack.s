# Stands in for a handler's move to the kernel's own trap stack: it gets the main stack, whose bounds are known.
# Goes back to t0, with the old sp in t1. It changes t2 and t3.
    mv t1, sp
    li t2, $main_floor
    bltu sp, t2, from_task
    li t2, $main_top
    bgeu t2, sp, moved
from_task:
    csrrw t3, mstatus, zero
    li t2, $records
    lx sp, 0(t2)
    addi t2, t2, $header
    beq sp, t2, violation_context
older:                          # an outer handler that has the main stack must have overflowed it
    addi sp, sp, -$record
    li t2, $records
    addi t2, t2, $header
    beq sp, t2, outermost
    lx t2, $previous_mark(sp)
    bnez t2, violation_stack
    j older
outermost:
    lx sp, -$header(t2)
    li t2, $tasks
    lx t2, $mark(t2)
    sx t2, $previous_mark(sp)
    li t2, $tasks
    li sp, $main_floor
    sx sp, $mark(t2)
    lx sp, $trap_top(t2)
    li t2, $main_floor
    bltu sp, t2, violation_stack
    csrw mstatus, t3
moved:
    jr t0
