# Ends a trap with whatever the kernel has loaded. If sp is another than the one that was interrupted, the record moves
# to the row of the current task, and is replaced by that of the task that owns this sp. leave.s then compares as usual.
# s0 is that sp, s1 the table, s2 the record, and s3 a row.
    .role task_switch
    .parameters confined, gp
    .clobbers ra, gp, tp, t0-t6, a0-a7, s0-s11
    .requires has_tasks
    .include "macros.inc"
    csrci mstatus, 8
    csrw mscratch, sp
    .if confined
    li sp, $MPRV
    csrc mstatus, sp
    .endif
    set_gp
    li sp, ${table_start + Table.INCOMING}
    each_register sx
    csrr s0, mscratch
    sx s0, $Record.SP(sp)
    csrr t0, mepc
    sx t0, $Record.PC(sp)
    li s1, $table_start
    lx t0, $Table.MIE(s1)
    csrs mie, t0
    lx t0, $Table.MTVEC(s1)
    csrw mtvec, t0
    lx s3, $Table.CURRENT(s1)
    lx s4, $Table.DROPPED_SP(s1)
    li t2, $records_start
    lx s2, $Header.FREE(t2)
    addi t1, t2, $Header.SIZE
    beq s2, t1, first
    addi s2, s2, -$record_size
    lx a0, $Record.SP(s2)
    beq a0, s0, done
    bne s2, t1, refuse          # only the outermost trap may switch
    lx a1, $Record.STACK_LIMIT(s2)
    bnez a1, limit_known
    lx a1, $Table.STACK_LIMIT(s1)
    li t0, $main_floor
    sx t0, $Table.STACK_LIMIT(s1)
limit_known:
    mv a2, s2
    mv a3, s3
    jal ra, copy
    addi a0, a0, -$word         # the shadow of this word will say which row has the record
    bgeu a0, a1, lowest
    mv a1, a0
lowest:
    lx t0, $Row.FLOOR(s3)
    bltu a1, t0, violation_stack_in_trap
    li t0, $distance
    add t0, t0, a0
    lx t1, $Row.HINT(s3)
    sx t1, 0(t0)
    lx t0, 0(a0)
    sx t0, $Row.WITNESS(s3)
    bnez t1, of_task
    jal ra, keep_main
of_task:
    lx t0, $Row.STACK_LIMIT(s3)
    bgeu a1, t0, suspended
    sx a1, $Row.STACK_LIMIT(s3)
    jal ra, claim
suspended:
    jal ra, require_stack
    li s3, $rows
    lx t0, $Record.SP(s3)
    beq t0, s0, candidate
    li t0, ${distance - word}
    add t0, t0, s0
    lx t0, 0(t0)
    srli t0, t0, 2
    li t1, $row_count
    bgeu t0, t1, fresh
    li t1, $Row.SIZE
multiply:                       # by shifts: the core may lack M
    andi t2, t0, 1
    beqz t2, halve
    add s3, s3, t1
halve:
    slli t1, t1, 1
    srli t0, t0, 1
    bnez t0, multiply
    lx t0, $Record.SP(s3)
    bne t0, s0, fresh
candidate:
    lx t0, $Record.PC(sp)       # another pc or ra: the row may be a deleted task's
    lx t1, $Record.PC(s3)
    sub t0, t0, t1
    sltiu t0, t0, 5
    beqz t0, fresh
    lx t0, $Record.RA(sp)
    lx t1, $Record.RA(s3)
    bne t0, t1, fresh
    mv a2, s3
    mv a3, s2
    jal ra, copy
chosen:
    sx s3, $Table.CURRENT(s1)
    lx t0, $Row.STACK_LIMIT(s3)
    sx t0, $Record.STACK_LIMIT(s2)
done:
    each_register lx
    .if confined
    li sp, $MPRV
    csrs mstatus, sp
    .endif
    li sp, ${table_start + Table.INCOMING}
    lx sp, $Record.SP(sp)
    j leave
first:
    lx t0, $Row.HINT(s3)        # outside a trap, only the main stack may be given up
    bnez t0, refuse
    addi t0, s2, $record_size
    sx t0, $Header.FREE(t2)
    sx zero, $Record.SP(s3)
    jal ra, keep_main
    jal ra, require_stack

# The sp in s0 is that of no saved context, so it must start a task. The kernel's registers become the record, changed
# to enter through task_start.s. The new row comes to be in s3.
fresh:
    li a1, $area_floor          # its floor
    li t0, $main_start
    bgeu t0, s0, placed
    li a1, $above_main
placed:
    addi a0, s0, -32            # its stack limit
    bltu a0, a1, refuse
    mv a5, s0                   # its top
    lx a4, $Record.PC(sp)
    .if tasks                   # the entry is in a4, and the stack from a0 up to a5; a listed stack sets a0, a1 and a5
    .rept tasks
    li t0, ${task_entry_\+}
    bne a4, t0, not_task_\+
    .if task_has_stack_\+
    li t0, ${task_end_\+}
    bltu t0, a5, not_task_\+
    li t1, ${task_start_\+ + REACH}
    bltu a0, t1, not_task_\+
    mv a0, t1
    mv a1, t1
    mv a5, t0
    .endif
    j listed
not_task_\+:
    .endr
    j refuse
listed:
    .endif
    .if at_boot
    lx t0, $Table.STARTS(s1)
    li t1, $at_boot
    bgeu t0, t1, refuse
    .endif
    sx a4, $Record.T1(sp)
    la t0, task_start
    sx t0, $Record.PC(sp)
    csrw mepc, t0
    sx zero, $Record.CAUSE(sp)
    csrr t0, mstatus
    sx t0, $Record.STATUS(sp)
    mv a2, sp
    mv a3, s2
    jal ra, copy
    li a4, $rows_end
    li t2, 0                    # first a free row; then one that this stack overlaps, or whose stack was reused
sweep:
    li s3, $rows
    li a2, 0                    # the row's hint
try:
    addi s3, s3, $Row.SIZE
    addi a2, a2, 4
    bgeu s3, a4, full
    lx t0, $Row.TOP(s3)
    beqz t0, take
    beqz t2, try
    lx t1, $Record.SP(s3)
    bgeu a0, t0, elsewhere
    bgeu a5, t1, take
elsewhere:
    mv t0, t1
    lx t0, -$word(t0)
    lx t1, $Row.WITNESS(s3)
    bne t0, t1, take
    j try
full:
    bnez t2, crowded
    li t2, 1
    j sweep
crowded:                        # last, of the two rows whose tops lie closest, the one that started first
    li t2, $NEAREST
    li s3, 0
    li a2, $rows
older:
    addi a2, a2, $Row.SIZE
    bgeu a2, a4, compared
    li a3, $rows
younger:
    addi a3, a3, $Row.SIZE
    bgeu a3, a4, older
    lx t0, $Row.SERIAL(a3)
    lx t1, $Row.SERIAL(a2)
    sub t0, t0, t1
    bge zero, t0, younger
    lx t0, $Row.TOP(a3)
    lx t1, $Row.TOP(a2)
    sub t0, t0, t1
    bge t0, zero, apart
    sub t0, zero, t0
apart:
    bgeu t0, t2, younger
    mv t2, t0
    mv s3, a2
    j younger
compared:
    beqz s3, violation_tasks_in_trap
    lx a2, $Row.HINT(s3)
take:
    lx t0, $Table.STARTS(s1)
    addi t0, t0, 1
    sx t0, $Table.STARTS(s1)
    sx t0, $Row.SERIAL(s3)
    sx a2, $Row.HINT(s3)
    sx a1, $Row.FLOOR(s3)
    sx a0, $Row.STACK_LIMIT(s3)
    addi a5, a5, $REACH
    sx a5, $Row.TOP(s3)
    sx zero, $Record.SP(s3)
    .if has_cookies             # those of the stack's last owner
    li t0, $distance
    addi t0, t0, -$REACH
    add a0, a0, t0
    add a5, a5, t0
clear:
    sx zero, 0(a0)
    addi a0, a0, $word
    bltu a0, a5, clear
    .endif
    jal ra, claim
    j chosen
refuse:
    j violation_context_in_trap

keep_main:                      # handlers run below what the kernel has saved there
    andi t0, s4, -16
    sx t0, $Table.TRAP_TOP(s1)
    jr ra

require_stack:
    andi t0, s0, ${word - 1}
    bnez t0, refuse
    li t0, ${area_start + REACH}
    bltu s0, t0, refuse
    li t0, $area_end
    bltu t0, s0, refuse
    jr ra

copy:                           # a record, from a2 to a3
    .rept Record.SIZE / word
    lx t0, ${\+ * word}(a2)
    sx t0, ${\+ * word}(a3)
    .endr
    jr ra

# The task in row s3 has used the shadow from its stack limit up to its top. Any other task whose live frames lie
# there was deleted, or is overrun: it never resumes. One that only went there before may not go again unseen.
claim:
    li t2, $rows
    lx a2, $Row.STACK_LIMIT(s3)
    lx a3, $Row.TOP(s3)
    li a4, $rows_end
other:
    addi t2, t2, $Row.SIZE
    bgeu t2, a4, claimed
    lx t0, $Row.TOP(t2)
    bgeu a2, t0, other
    beq t2, s3, other
    lx t0, $Record.SP(t2)
    addi t0, t0, -$word
    bgeu t0, a3, above
    sx zero, $Row.TOP(t2)
    sx zero, $Record.SP(t2)
above:
    lx t0, $Row.STACK_LIMIT(t2)
    bgeu t0, a3, other
    sx a3, $Row.STACK_LIMIT(t2)
    j other
claimed:
    jr ra
