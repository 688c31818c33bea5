# A kernel starts its first task by a jump, whose target is now in mepc. This makes it the end of a trap.
    .role first_task
    .parameters confined
    .clobbers t0
    .requires has_tasks
    csrw mscratch, t0
    li t0, 0x80                 # MIE moves to MPIE
    csrc mstatus, t0
    csrrci t0, mstatus, 8
    andi t0, t0, 8
    slli t0, t0, 4
    csrs mstatus, t0
    .if !confined               # the task stays in machine mode
    li t0, $MPP
    csrs mstatus, t0
    .endif
    csrr t0, mscratch
    j switch
