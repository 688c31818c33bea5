# Compares every register with the newest record, and ends the trap.
    csrci mstatus, 8
    csrw mscratch, sp
    li sp, $records
    lx sp, 0(sp)
    lx sp, $previous_t0(sp)
    bne sp, t0, refuse
    li t0, $records
    lx sp, 0(t0)
    addi t0, t0, $header
    beq sp, t0, refuse
    addi sp, sp, -$record
    $compare_registers
    csrr t1, mscratch
    lx t0, $x2(sp)
    bne t0, t1, refuse
    lx t1, $cause(sp)
    sltiu t0, t1, 12            # one bit for an exception's cause, and none for an interrupt
    sll t2, t0, t1
    li t1, 0xb00                # a system call may return results in a0 and a1,
    and t1, t1, t2
    bnez t1, resumed_at
    lx t0, $x11(sp)
    bne t0, a1, refuse
    andi t1, t2, 8              # and an ebreak in a0
    bnez t1, resumed_at
    lx t0, $x10(sp)
    bne t0, a0, refuse
resumed_at:
    csrr t1, mepc
    lx t0, 0(sp)
    beq t0, t1, pop
    sub t1, t1, t0
    li t0, $skippable           # an exception may step over an instruction that no proof relies on,
    and t2, t2, t0
    beqz t2, refuse
    lx t0, 0(sp)
    lh t0, 0(t0)
    addi t2, t0, 1
    beqz t2, refuse             # but not over the ones that end a path
    andi t0, t0, 3
    sltiu t0, t0, 3
    slli t0, t0, 1
    add t1, t1, t0
    addi t1, t1, -4
    bnez t1, refuse
pop:
    li t0, $records
    csrrw t1, mstatus, zero
    sx sp, 0(t0)
    $restore_mark
    csrw mstatus, t1
    $compare_mode
    lx t0, $x5(sp)
    csrw mscratch, t0
    lx t1, $x6(sp)
    lx t2, $x7(sp)
    lx gp, $x3(sp)
    lx sp, $x2(sp)
    $return_to_machine_mode
    csrr t0, mscratch
    mret
refuse:
    j violation_context
