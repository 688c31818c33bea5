# Stands in for a handler's move to the kernel's own trap stack: it gets the main stack, whose bounds are known.
# Goes back to t0, with the old sp in t1.
    .role trap_stack
    .clobbers t1-t3
    .requires has_tasks
    .include "macros.inc"
    mv t1, sp
    li t2, $main_floor
    bltu sp, t2, from_task
    li t2, $main_top
    bgeu t2, sp, moved
from_task:
    csrrw t3, mstatus, zero
    li t2, $records_start
    lx sp, $Header.FREE(t2)
    addi t2, t2, $Header.SIZE
    beq sp, t2, violation_context_in_trap
older:                          # an outer handler that has the main stack must have overflowed it
    addi sp, sp, -$record_size
    li t2, $records_start
    addi t2, t2, $Header.SIZE
    beq sp, t2, outermost
    lx t2, ${Record.STACK_LIMIT - record_size}(sp)
    bnez t2, violation_stack_in_trap
    j older
outermost:
    lx sp, ${Header.FREE - Header.SIZE}(t2)
    li t2, $table_start
    lx t2, $Table.STACK_LIMIT(t2)
    sx t2, ${Record.STACK_LIMIT - record_size}(sp)
    li t2, $table_start
    li sp, $main_floor
    sx sp, $Table.STACK_LIMIT(t2)
    lx sp, $Table.TRAP_TOP(t2)
    li t2, $main_floor
    bltu sp, t2, violation_stack_in_trap
    csrw mstatus, t3
moved:
    jr t0
