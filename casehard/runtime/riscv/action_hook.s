    addi t1, a0, -$no_pmp       # no firmware runs without its protection
    beqz t1, stay
    $wipe
    li t1, 0x6000               # the state of the floating-point unit
    and t0, t0, t1
    li t1, $confined
    or t0, t0, t1
    csrw mstatus, t0
    $set_gp
    call violation_hook
