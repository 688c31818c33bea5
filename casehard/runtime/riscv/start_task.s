# A part of switch.s. The sp in s0 has no token, so it must start a task. The kernel's registers become the record,
# changed to enter through task_start.s. Leaves the new row in s3.
    li a1, $area_floor          # its floor
    li t0, $main_start
    bgeu t0, s0, placed
    li a1, $above_main
placed:
    addi a0, s0, -32            # its mark
    bltu a0, a1, refuse
    mv a5, s0                   # its top
    lx a4, 0(sp)
    $require_listed
    $require_boot
    sx a4, $x6(sp)
    la t0, task_start
    sx t0, 0(sp)
    csrw mepc, t0
    sx zero, $cause(sp)
    csrr t0, mstatus
    sx t0, $status(sp)
    mv a2, sp
    mv a3, s2
    jal ra, copy
    li a4, $rows_end
    li t2, 0                    # first a free row; then one that this stack overlaps, or whose stack was reused
sweep:
    li s3, $rows
    li a2, 0
try:
    addi s3, s3, $row_size
    addi a2, a2, 4
    bgeu s3, a4, full
    lx t0, $top(s3)
    beqz t0, take
    beqz t2, try
    lx t1, $x2(s3)
    bgeu a0, t0, elsewhere
    bgeu a5, t1, take
elsewhere:
    mv t0, t1
    lx t0, -$width(t0)
    lx t1, $witness(s3)
    bne t0, t1, take
    j try
full:
    bnez t2, crowded
    li t2, 1
    j sweep
crowded:                        # last, of the two rows whose tops lie closest, the one that started first
    li t2, $nearest
    li s3, 0
    li a2, $rows
older:
    addi a2, a2, $row_size
    bgeu a2, a4, compared
    li a3, $rows
younger:
    addi a3, a3, $row_size
    bgeu a3, a4, older
    lx t0, $born(a3)
    lx t1, $born(a2)
    sub t0, t0, t1
    bge zero, t0, younger
    lx t0, $top(a3)
    lx t1, $top(a2)
    sub t0, t0, t1
    bge t0, zero, apart
    sub t0, zero, t0
apart:
    bgeu t0, t2, younger
    mv t2, t0
    mv s3, a2
    j younger
compared:
    beqz s3, violation_tasks
    lx a2, $hint(s3)
take:
    lx t0, $starts(s1)
    addi t0, t0, 1
    sx t0, $starts(s1)
    sx t0, $born(s3)
    sx a2, $hint(s3)
    sx a1, $floor(s3)
    sx a0, $low(s3)
    addi a5, a5, $reach
    sx a5, $top(s3)
    sx zero, $x2(s3)
    $wipe_stack
