# Copies the interrupted registers to a protected record, then runs the handler that the firmware's mtvec selects.
# A trap sets MPP to M, so these stores are privileged. The handler's first two instructions reload t0 and sp.
    .balign $alignment
    csrw mscratch, sp
    li sp, $records
    lx sp, 0(sp)
    $save_registers
    csrr s0, mscratch
    sx s0, $x2(sp)
    csrr a1, mepc
    sx a1, 0(sp)
    csrr a2, mcause
    sx a2, $cause(sp)
    csrr a3, mstatus
    sx a3, $status(sp)
    $classify
    $own_stack
    li a4, $last_record         # one always stays free for the stores above
    bltu a4, sp, violation_context
    li a4, $records
    addi a5, sp, $record
    sx a5, 0(a4)
    lx a4, $mtvec(a4)
    andi a5, a4, 1
    beqz a5, search
    bge a2, zero, search
    slli a2, a2, 2
    add a4, a4, a2
search:
    la a5, trap_table
next:
    lwu t0, 0(a5)
    beqz t0, violation_trap
    lwu a3, 4(a5)
    addi a5, a5, 8
    bne a3, a4, next
    $drop_privilege
    $set_gp
    $reload_registers
    jr t0
