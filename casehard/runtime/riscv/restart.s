# Gives up the whole stack for a new sp in t1, and goes back to t2. No cookie or record may outlive its frame.
    .role stack_reset
    .parameters confined, stack_start, stack_top, shadow_start, shadow_end, records
    .clobbers t0, t1, t3, t4
    .include "macros.inc"
    .set lowest, stack_start
    .if has_tasks               # only the main stack may be given up
    .set lowest, main_floor
    li t3, $table_start
    lx t3, $Table.CURRENT(t3)
    lx t3, $Row.HINT(t3)
    bnez t3, violation_stack
    li t3, $first_sp            # it may have moved
    bne t1, t3, as_given
    li t1, $main_top
as_given:
    .endif
    andi t1, t1, -$word
    li t3, $lowest
    bltu t1, t3, violation_stack
    li t3, $stack_top
    bltu t3, t1, violation_stack
    open_protected
    .if !has_tasks
    wipe_cookies
    .endif
    .if has_cookies
    wipe main_start + distance, main_top + distance
    .endif
    li t3, $records
    addi t4, t3, $Header.SIZE
    sx t4, $Header.FREE(t3)
    mv sp, t1
    close_protected
    jr t2
