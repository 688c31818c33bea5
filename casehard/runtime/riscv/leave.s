# Compares every register with the newest record, and ends the trap.
    .role exception_exit
    .parameters confined, gp, records
    .clobbers gp, t0-t2
    .include "macros.inc"
    csrci mstatus, 8
    csrw mscratch, sp
    li sp, $records
    lx sp, $Header.FREE(sp)
    lx sp, ${Record.T0 - record_size}(sp)
    bne sp, t0, refuse
    li t0, $records
    lx sp, $Header.FREE(t0)
    addi t0, t0, $Header.SIZE
    beq sp, t0, refuse
    addi sp, sp, -$record_size
    .irp register number, SAVED_REGISTERS
    .if \number != T0 && \number != A0 && \number != A1 && !(gp && \number == GP)
    lx t0, ${\number * word}(sp)
    bne t0, \register, refuse
    .endif
    .endr
    csrr t1, mscratch
    lx t0, $Record.SP(sp)
    bne t0, t1, refuse
    lx t1, $Record.CAUSE(sp)
    sltiu t0, t1, 12            # one bit for an exception's cause, and none for an interrupt
    sll t2, t0, t1
    li t1, 0xb00                # a system call may return results in a0 and a1,
    and t1, t1, t2
    bnez t1, resumed_at
    lx t0, $Record.A1(sp)
    bne t0, a1, refuse
    andi t1, t2, 8              # and an ebreak in a0
    bnez t1, resumed_at
    lx t0, $Record.A0(sp)
    bne t0, a0, refuse
resumed_at:
    csrr t1, mepc
    lx t0, $Record.PC(sp)
    beq t0, t1, pop
    sub t1, t1, t0
    .set skippable, 0xb5c       # illegal, breakpoint, misaligned and system calls
    .if confined                # load faults too: only our own PMP is sure to let the shadow be read
    .set skippable, skippable | 0x20
    .endif
    li t0, $skippable           # such an exception may step over an instruction that no proof relies on,
    and t2, t2, t0
    beqz t2, refuse
    lx t0, $Record.PC(sp)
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
    sx sp, $Header.FREE(t0)
    .if has_tasks               # neither the handler's stack nor the interrupted one may have run into the other
    lx t2, $Record.STACK_LIMIT(sp)
    beqz t2, same_stack
    li t0, $table_start
    lx gp, $Table.STACK_LIMIT(t0)
    sx t2, $Table.STACK_LIMIT(t0)
    lx t0, $Table.CURRENT(t0)
    lx t0, $Row.FLOOR(t0)
    bltu t2, t0, violation_stack_in_trap
    li t2, $main_floor
    bltu gp, t2, violation_stack_in_trap
same_stack:
    .endif
    csrw mstatus, t1
    .if !confined               # the trap must go back to the mode that it came from
    lx t0, $Record.STATUS(sp)
    xor t0, t0, t1
    li t1, $MPP
    and t0, t0, t1
    bnez t0, refuse
    .endif
    lx t0, $Record.T0(sp)
    csrw mscratch, t0
    lx t1, $Record.T1(sp)
    lx t2, $Record.T2(sp)
    lx gp, $Record.GP(sp)
    lx sp, $Record.SP(sp)
    .if confined
    li t0, $MPP
    csrs mstatus, t0
    .endif
    csrr t0, mscratch
    mret
refuse:
    j violation_context_in_trap
