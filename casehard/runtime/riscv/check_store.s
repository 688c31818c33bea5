# Goes back to `link` only if the bytes from `first` to `last` are writable. Its name gives those registers.
    .role store_check
    .names check_store_*
    .parameters windows, startN, endN
    .clobbers $first, $last, $scratch
    .include "../tasks.inc"
    bltu $last, $first, refuse
    .rept min(windows, MOST_WINDOWS)
    li $scratch, ${start\+}
    bltu $first, $scratch, outside_window_\+
    li $scratch, ${end\+}
    bltu $last, $scratch, allowed
outside_window_\+:
    .endr
    .if isolated
    .rept stacks
    li $scratch, ${stack_start_\+}
    bltu $first, $scratch, outside_stack_\+
    li $scratch, ${stack_end_\+}
    bgeu $last, $scratch, outside_stack_\+
    li $first, ${stack_end_\+ + REACH}
    j on_stack_${stack_restarts_\+}
outside_stack_\+:
    .endr
    j refuse

# The store goes to the listed stack whose top is in `first`. Code that runs with interrupts off counts as the kernel.
# A task may write its own stack, and one whose task has not started or, with `restarts`, may be replaced.
    .irp restarts, 0, 1
on_stack_\restarts:
    csrr $last, mstatus
    andi $last, $last, 8
    beqz $last, allowed
    li $scratch, $table_start
    lx $scratch, $Table.CURRENT($scratch)
    lx $last, $Row.TOP($scratch)
    beq $last, $first, allowed
    li $scratch, $rows
find_owner_\restarts:
    addi $scratch, $scratch, $Row.SIZE
    li $last, $rows_end
    bgeu $scratch, $last, allowed
    lx $last, $Row.TOP($scratch)
    bne $last, $first, find_owner_\restarts
    .if \restarts               # the owner never resumes
    sx zero, $Row.TOP($scratch)
    sx zero, $Record.SP($scratch)
    j allowed
    .else
    j refuse
    .endif
    .endr
    .endif
refuse:
    mv ra, $link
    j violation_store
allowed:
    jr $link
