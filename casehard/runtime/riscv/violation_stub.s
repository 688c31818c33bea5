# Gives a violation its cause. The address behind its place is in ra or, in a trap, follows from mepc.
    .role violation_stub
    .names violation_*
    .if in_trap
    csrr ra, mepc
    addi ra, ra, 2
    .endif
    li a0, $cause
    j violation
