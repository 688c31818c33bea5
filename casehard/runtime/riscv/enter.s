# Copies the interrupted registers to a protected Record, then runs the handler that the firmware's mtvec selects.
# A trap sets MPP to M, so these stores are privileged. The handler's first two instructions reload t0 and sp.
    .role exception_entry
    .parameters confined, gp, records, records_end, stack_start, alignment
    .clobbers gp, t0, a1-a5, s0
    .include "macros.inc"
    .balign ${max(4, min(alignment, 256))}
    csrw mscratch, sp
    li sp, $records
    lx sp, $Header.FREE(sp)
    each_register sx
    csrr s0, mscratch
    sx s0, $Record.SP(sp)
    csrr a1, mepc
    sx a1, $Record.PC(sp)
    csrr a2, mcause
    sx a2, $Record.CAUSE(sp)
    csrr a3, mstatus
    sx a3, $Record.STATUS(sp)
    stop_if_violation
    .if has_tasks               # the handler starts on the interrupted stack, which a leaf may have overrun
    sx zero, $Record.STACK_LIMIT(sp)
    li a4, $table_start
    lx a5, $Table.STACK_LIMIT(a4)
    bgeu s0, a5, owned
    .if knows_stacks
    j violation_stack_in_trap
    .else
    sx s0, $Table.STACK_LIMIT(a4)
    .endif
owned:
    .endif
    li a4, ${records_end - 2 * record_size}  # one always stays free for the stores above
    bltu a4, sp, violation_context_in_trap
    li a4, $records
    addi a5, sp, $record_size
    sx a5, $Header.FREE(a4)
    lx a4, $Header.MTVEC(a4)
    andi a5, a4, 1              # in vectored mode, an interrupt has a slot of its own
    beqz a5, search
    bge a2, zero, search
    slli a2, a2, 2
    add a4, a4, a2
search:
    la a5, trap_table
next:
    lwu t0, $TrapRow.HANDLER(a5)
    beqz t0, violation_trap_in_trap
    lwu a3, $TrapRow.VECTOR(a5)
    addi a5, a5, $TrapRow.SIZE
    bne a3, a4, next
    .if confined
    li a3, $MPP
    csrc mstatus, a3
    .endif
    set_gp
    lx s0, $Record.S0(sp)
    lx a1, $Record.A1(sp)
    lx a2, $Record.A2(sp)
    lx a3, $Record.A3(sp)
    lx a4, $Record.A4(sp)
    lx a5, $Record.A5(sp)
    jr t0
