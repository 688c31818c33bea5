# Ends a trap with whatever the kernel has loaded. If sp is another than the one that was interrupted, the record moves
# to the row of the current task, and is replaced by that of the task that owns this sp. leave.s then compares as usual.
# A row is a record, then: the stack's top, the mark, the floor, four times its number, the word
# that lay below its sp, and how many tasks had started with it.
    csrci mstatus, 8
    csrw mscratch, sp
    $unconfine
    $set_gp
    li sp, $incoming
    $save_registers
    csrr s0, mscratch
    sx s0, $x2(sp)
    csrr t0, mepc
    sx t0, 0(sp)
    li s1, $tasks
    lx t0, $enabled(s1)
    csrs mie, t0
    lx t0, $vector(s1)
    csrw mtvec, t0
    lx s3, $current(s1)
    lx s4, $dropped_sp(s1)
    li t2, $records
    lx s2, 0(t2)
    addi t1, t2, $header
    beq s2, t1, first
    addi s2, s2, -$record
    lx a0, $x2(s2)
    beq a0, s0, done
    bne s2, t1, refuse          # only the outermost trap may switch
    lx a1, $record_mark(s2)
    bnez a1, marked
    lx a1, $mark(s1)
    li t0, $main_floor
    sx t0, $mark(s1)
marked:
    mv a2, s2
    mv a3, s3
    jal ra, copy
    addi a0, a0, -$width        # the shadow of this word will say which row has the record
    bgeu a0, a1, lowest
    mv a1, a0
lowest:
    lx t0, $floor(s3)
    bltu a1, t0, violation_stack
    li t0, $distance
    add t0, t0, a0
    lx t1, $hint(s3)
    sx t1, 0(t0)
    lx t0, 0(a0)
    sx t0, $witness(s3)
    bnez t1, of_task
    jal ra, keep_main
of_task:
    lx t0, $low(s3)
    bgeu a1, t0, suspended
    sx a1, $low(s3)
    jal ra, claim
suspended:
    jal ra, require_stack
    li s3, $rows
    lx t0, $x2(s3)
    beq t0, s0, candidate
    li t0, $hint_distance
    add t0, t0, s0
    lx t0, 0(t0)
    srli t0, t0, 2
    li t1, $row_count
    bgeu t0, t1, fresh
    li t1, $row_size
multiply:                       # by shifts: the core may lack M
    andi t2, t0, 1
    beqz t2, halve
    add s3, s3, t1
halve:
    slli t1, t1, 1
    srli t0, t0, 1
    bnez t0, multiply
    lx t0, $x2(s3)
    bne t0, s0, fresh
candidate:
    lx t0, 0(sp)                # another pc or ra: the row may be a deleted task's
    lx t1, 0(s3)
    sub t0, t0, t1
    sltiu t0, t0, 5
    beqz t0, fresh
    lx t0, $x1(sp)
    lx t1, $x1(s3)
    bne t0, t1, fresh
    mv a2, s3
    mv a3, s2
    jal ra, copy
chosen:
    sx s3, $current(s1)
    lx t0, $low(s3)
    sx t0, $record_mark(s2)
done:
    $reload_registers
    $confine
    li sp, $incoming
    lx sp, $x2(sp)
    j leave
first:
    lx t0, $hint(s3)            # outside a trap, only the main stack may be given up
    bnez t0, refuse
    addi t0, s2, $record
    sx t0, 0(t2)
    sx zero, $x2(s3)
    jal ra, keep_main
    jal ra, require_stack
fresh:
    $start_task
    jal ra, claim
    j chosen
refuse:
    j violation_context

keep_main:                      # handlers run below what the kernel has saved there
    andi t0, s4, -16
    sx t0, $trap_top(s1)
    jr ra

require_stack:
    andi t0, s0, $misaligned
    bnez t0, refuse
    li t0, $lowest_sp
    bltu s0, t0, refuse
    li t0, $area_end
    bltu t0, s0, refuse
    jr ra

copy:                           # a record, from a2 to a3
    $copy_record
    jr ra

# The task in row s3 has used the shadow from its mark up to its top. Any other task whose live frames lie
# there was deleted, or is overrun: it never resumes. One that only went there before may not go again unseen.
claim:
    li t2, $rows
    lx a2, $low(s3)
    lx a3, $top(s3)
    li a4, $rows_end
other:
    addi t2, t2, $row_size
    bgeu t2, a4, claimed
    lx t0, $top(t2)
    bgeu a2, t0, other
    beq t2, s3, other
    lx t0, $x2(t2)
    addi t0, t0, -$width
    bgeu t0, a3, above
    sx zero, $top(t2)
    sx zero, $x2(t2)
above:
    lx t0, $low(t2)
    bgeu t0, a3, other
    sx a3, $low(t2)
    j other
claimed:
    jr ra
