@ Gives a violation its cause. The place is in lr.
    .role violation_stub
    .names violation_*
    mov r1, lr
    movs r0, #$cause
    b violation
