@ Comes before swap.s, for a record that lies in a row. It serves the usual case: the same task or another one
@ resumes with an unchanged frame, and no stack has grown. For all else it copies the record to where swap.s wants it.
    ldr ip, =$records
    ldr r1, [ip, #4]
    ldr r2, [ip, #$current]
    cmp r1, r2
    bne in_the_records
    addw r2, ip, #$stash_offset
    stm r2, {r0, r4-r11}
    ldrd r2, r4, [r1, #44]
    and r0, r0, #0x14
    eor lr, r2, r0
    ldr r5, [ip, #$mark]
    ldr r6, =$main_floor
    cmp r5, r6
    blo unusual
    ldr r5, [r1, #-4]
    $keep_above_main
    mrs r3, psp
    cmp r3, r4
    beq owner
    ldr r6, [r1, #88]
    subs r4, r4, #4
    cmp r4, r6
    blo unusual
    cmp r5, r6
    blo unusual
    ldr r6, =$distance
    ldr r7, [r1, #96]
    str r7, [r4, r6]
    ldr r4, =$lowest_frame
    subs r4, r3, r4
    ldr r5, =$frame_span
    cmp r4, r5
    bhi unusual
    adds r6, r6, r3
    ldr r4, [r6, #-4]
    cmp r4, #$hint_limit
    bhs unusual
    bic r4, r4, #3
    movs r5, #$row_words
    ldr r1, =$rows
    mla r1, r4, r5, r1
    ldrd r2, r4, [r1, #44]
    cmp r4, r3
    bne unusual
    ldr r5, [r1, #88]
owner:
    cmp r2, lr
    bne unusual
    add r2, ip, #8              @ from here on, an exception in between protects the frame and psp itself
    str r2, [ip, #4]
    mrs r0, psp
    cmp r0, r3
    bne unusual
    add r0, r1, #52
    $compare_four
    $compare_four
    str r1, [ip, #$current]
    str r5, [ip, #$mark]
    adds r1, r1, #12
    ldm r1, {r4-r11}
    bx lr
unusual:
    ldr r2, [ip, #$current]
    str r2, [ip, #4]
    add r1, ip, #16
    add r0, r1, #84
    str r0, [ip]
    subs r2, r2, #4
    subs r3, r1, #4
    $copy_with_mark
    add r2, ip, #8
    strd r2, r0, [r1, #4]
    str r1, [ip, #4]
    addw r2, ip, #$stash_offset
    ldm r2, {r0, r4-r11}
in_the_records:
