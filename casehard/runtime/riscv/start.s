# A kernel starts its first task by a jump, whose target is now in mepc. This makes it the end of a trap.
    csrw mscratch, t0
    li t0, 0x80
    csrc mstatus, t0
    csrrci t0, mstatus, 8
    andi t0, t0, 8
    slli t0, t0, 4
    csrs mstatus, t0
    $stay_in_machine_mode
    csrr t0, mscratch
    j switch
