# Takes over traps, sets up the PMP, and starts the firmware. It leaves a0-a7 as the core or its ROM set them.
    li t0, $privilege_bits
    csrc mstatus, t0
    li sp, $stack_top
    $set_gp
    li t0, $records
    addi t1, t0, $header
    sx t1, 0(t0)
    csrr t1, mscratch
    sx t1, $mscratch(t0)
    la t1, $trap_entry
    $set_mode
    csrrw t2, mtvec, t1
    sx t2, $mtvec(t0)
    csrr t2, mtvec
    bne t1, t2, missing
    $wipe
    $first_task
    $set_pmp
    call firmware_reset
    j violation_call
missing:
    j violation_pmp
