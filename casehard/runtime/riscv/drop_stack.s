# Comes before a kernel loads sp from a saved context. Until switch.s has checked that, no interrupt arrives, and an
# exception is a violation. Goes back to t0, and changes t1 to t3.
    csrrw t3, mstatus, zero
    li t2, $tasks
    sx sp, $dropped_sp(t2)
    csrrw t1, mie, zero
    sx t1, $enabled(t2)
    la t1, lost
    csrw mtvec, t1
    li t2, 0                    # in a lower mode, a handler could step over all that
    csrr t2, mtvec
    bne t1, t2, lost
    csrw mstatus, t3
    jr t0
    .balign $alignment
lost:
    j violation_context
