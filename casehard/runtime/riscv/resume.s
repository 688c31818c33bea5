# Ends a longjmp, with the new sp in t1 and the setjmp site in ra. Each row of resume_table is
# (site, distance from sp to the token, token); a frame that is still live has its token in the shadow.
    la t2, resume_table
search:
    lwu t3, 0(t2)
    beqz t3, refuse
    addi t2, t2, 12
    bne t3, ra, search
    andi t3, t1, $misaligned
    bnez t3, refuse
    $lowest
    bltu sp, t3, refuse
    bltu t1, sp, refuse
    $highest
    bltu t4, t1, refuse
    lwu t3, -8(t2)
    add t3, t3, t1
    bgeu t3, t4, refuse
    li t5, $distance
    add t3, t3, t5
    lx t3, 0(t3)
    lwu t2, -4(t2)
    bne t2, t3, refuse
    add t2, sp, t5              # the frames that are left behind lose their tokens,
    add t3, t1, t5
wipe:
    bgeu t2, t3, wiped
    $open
    sx zero, 0(t2)
    $close
    addi t2, t2, $width
    j wipe
wiped:
    li t2, $records             # and the traps their records
    addi t4, t2, $header
    lx t3, 0(t2)
abandon:
    beq t3, t4, abandoned
    lx t5, $previous_sp(t3)
    bltu t1, t5, abandoned
    $same_stack
    addi t3, t3, -$record
    j abandon
abandoned:
    $open
    sx t3, 0(t2)
    $close
    mv sp, t1
    jr ra
refuse:
    j violation_longjmp
