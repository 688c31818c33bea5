# Ends a longjmp, with the new sp in t1 and the setjmp site in ra. That site must have a row in resume_table, and
# its frame must still be live, which its cookie in the shadow shows.
    .role longjmp
    .parameters confined, stack_start, stack_top, shadow_start, records
    .clobbers t0, t2-t5
    .include "macros.inc"
    la t2, resume_table
search:
    lwu t3, $SetjmpRow.SITE(t2)
    beqz t3, refuse
    addi t2, t2, $SetjmpRow.SIZE
    bne t3, ra, search
    andi t3, t1, ${word - 1}
    bnez t3, refuse
    .if knows_stacks            # the lowest sp whose shadow may be wiped
    li t3, $table_start
    lx t3, $Table.STACK_LIMIT(t3)
    addi t3, t3, -$REACH
    .else
    li t3, $stack_start
    .endif
    bltu sp, t3, refuse
    bltu t1, sp, refuse
    .if has_tasks               # the top of the stack that sp is on
    li t4, $main_start
    bltu sp, t4, on_task
    li t4, $main_top
    bgeu t4, sp, top_loaded
on_task:
    li t4, $table_start
    lx t4, $Table.CURRENT(t4)
    lx t4, $Row.TOP(t4)
    addi t4, t4, -$REACH
top_loaded:
    .else
    li t4, $stack_top
    .endif
    bltu t4, t1, refuse
    lwu t3, ${SetjmpRow.COOKIE_OFFSET - SetjmpRow.SIZE}(t2)
    add t3, t3, t1
    bgeu t3, t4, refuse
    li t5, ${shadow_start - stack_start}
    add t3, t3, t5
    lx t3, 0(t3)
    lwu t2, ${SetjmpRow.COOKIE - SetjmpRow.SIZE}(t2)
    xor t3, t3, t2
    and t2, t2, t3              # it has this call's bit, whatever other calls have set
    bnez t2, refuse
    slli t3, t3, ${8 * word - 16}   # and its low half names this function
    bnez t3, refuse
    add t2, sp, t5              # the frames that are left behind lose their cookies,
    add t3, t1, t5
clear:
    bgeu t2, t3, cleared
    open_protected
    sx zero, 0(t2)
    close_protected
    addi t2, t2, $word
    j clear
cleared:
    li t2, $records             # and the traps their records
    addi t4, t2, $Header.SIZE
    lx t3, $Header.FREE(t2)
abandon:
    beq t3, t4, abandoned
    lx t5, ${Record.SP - record_size}(t3)
    bltu t1, t5, abandoned
    .if has_tasks
    bltu t5, sp, abandoned      # that trap interrupted another stack
    .endif
    addi t3, t3, -$record_size
    j abandon
abandoned:
    open_protected
    sx t3, $Header.FREE(t2)
    close_protected
    mv sp, t1
    jr ra
refuse:
    j violation_longjmp
