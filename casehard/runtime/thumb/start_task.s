@ A part of swap.s. The frame at r7 has no token, so it must start a task. It becomes the record, and is changed
@ to enter through task_start.s. Leaves the new row in r2.
    lsls r4, r6, #29
    bpl unknown
    $stash_high_registers
    movs r2, r0
    adds r2, r2, #24
    movs r3, r1
    adds r3, r3, #12
    $copy_eight
    ldr r4, [r0, #16]
    ldr r2, [r0, #20]
    stm r3!, {r4}
    stm r3!, {r2}
    $copy_eight
    ldr r7, [r1, #48]
    movs r5, r2                 @ the top of its stack
    ldr r4, [r1, #44]
    lsls r4, r4, #27
    bmi basic
    adds r5, r5, #72
basic:
    ldr r4, =$area_end
    cmp r5, r4
    bhi unknown
    ldr r3, =$area_floor        @ its floor
    ldr r4, =$main_start
    cmp r5, r4
    bls placed
    ldr r3, =$above_main
placed:
    subs r2, r7, #4             @ its mark
    cmp r2, r3
    blo unknown
    ldr r4, [r1, #76]
    movs r6, #1
    orrs r4, r4, r6
    str r4, [r1, #68]
    str r4, [r7, #16]
    $require_listed
    $require_boot
    ldr r4, =task_start
    str r4, [r1, #76]
    str r4, [r7, #24]
    ldr r4, =0x01000000
    str r4, [r1, #80]
    str r4, [r7, #28]
    subs r4, r1, #4
    stm r4!, {r2}
    mov r8, r3
    adds r5, r5, #$reach
    mov ip, r5
    movs r6, #0                 @ first a free row; then one that this stack overlaps, or whose frame is gone
sweep:
    ldr r2, =$rows
    movs r7, #0
try:
    adds r2, r2, #$row_size
    adds r7, r7, #4
    ldr r4, =$rows_end
    cmp r2, r4
    bhs full
    ldr r4, [r2, #84]
    cmp r4, #0
    beq take
    cmp r6, #0
    beq try
    ldr r3, [r2, #48]
    subs r5, r1, #4
    ldm r5, {r5}
    cmp r4, r5
    bls elsewhere
    cmp r3, ip
    bls take
elsewhere:
    ldr r4, [r3, #24]
    ldr r5, [r2, #76]
    cmp r4, r5
    bne take
    ldr r4, [r3, #20]
    ldr r5, [r2, #72]
    cmp r4, r5
    bne take
    b try
full:
    adds r6, r6, #1
    cmp r6, #2
    blo sweep
    ldr r6, =$nearest           @ last, of the two rows whose tops lie closest, the one that started first
    movs r7, #0
    ldr r2, =$rows
older:
    adds r2, r2, #$row_size
    ldr r4, =$rows_end
    cmp r2, r4
    bhs compared
    ldr r3, =$rows
younger:
    adds r3, r3, #$row_size
    ldr r4, =$rows_end
    cmp r3, r4
    bhs older
    ldr r4, [r3, #100]
    ldr r5, [r2, #100]
    subs r4, r4, r5
    cmp r4, #0
    ble younger
    ldr r4, [r3, #84]
    ldr r5, [r2, #84]
    subs r4, r4, r5
    bhs apart
    movs r5, #0
    subs r4, r5, r4
apart:
    cmp r4, r6
    bhs younger
    movs r6, r4
    movs r7, r2
    b younger
compared:
    movs r2, r7
    bne evict
    b violation_tasks
evict:
    ldr r7, [r2, #96]
take:
    ldr r4, [r0, #12]
    adds r4, r4, #1
    str r4, [r0, #12]
    str r4, [r2, #100]
    str r7, [r2, #96]
    mov r4, r8
    str r4, [r2, #92]
    mov r5, ip
    str r5, [r2, #84]
    subs r4, r1, #4
    ldm r4, {r4}
    str r4, [r2, #88]
    movs r6, #0
    str r6, [r2, #48]
    mov r8, r6
    str r2, [r0, #4]
    $wipe_stack
