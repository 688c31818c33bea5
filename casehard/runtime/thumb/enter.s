@ Copies the interrupted registers to protected memory, then runs the handler at ip + 2.
@ $records holds the first free byte and the current record. A record is: exception number,
@ previous record, its own end, r4-r11, EXC_RETURN, then (address, eight words) for each frame.
@ Until a record is current, lr and sp are as the core left them, so that an exception which
@ arrives in between can find this one's frame and protect it too. Nothing is masked.
    ldr r0, =$stack_start       @ a stacking fault of lower priority may still be waiting
    cmp sp, r0
    blo too_deep
    ldr r0, =$records
    ldrd r1, r2, [r0]
    $room_for_mark
    ldr r3, =$last_record
    cmp r1, r3
    bhi overflow
    add r3, r1, #48
    str r3, [r0]
    add r3, r1, #12
    stm r3, {r4-r11, lr}
    mrs r3, ipsr
    strd r3, r2, [r1]
    ldr r2, [r2]                @ the innermost exception whose frame is safe
    mov r3, lr
    mov r4, sp
    add r5, r1, #48
frame:
    tst r3, #4
    beq located
    mrs r4, psp
located:
    ldr r6, =$last_frame
    cmp r5, r6
    bhi overflow
    add r6, r5, #36
    str r6, [r0]
    stm r5!, {r4}
    ldm r4!, {r8-r11}
    stm r5!, {r8-r11}
    ldm r4!, {r8-r11}           @ ip, lr, pc, xPSR
    stm r5!, {r8-r11}
    $one_frame
    ubfx r6, r11, #0, #9
    cbz r6, saved
    cmp r6, r2
    beq saved
    tst r3, #0x10
    bne basic
    adds r4, r4, #72            @ floating-point state
basic:
    ubfx r6, r11, #9, #1        @ padding
    add r4, r4, r6, lsl #2
    mov r3, r9
    b frame
saved:
    $save_mark
    str r5, [r1, #8]
    str r1, [r0, #4]
    ldr r0, [r1, #48]
    adds r1, r1, #12
    ldm r1, {r4-r11}
    ldm r0, {r0-r3}
    add ip, ip, #3
    bx ip
too_deep:
    b violation_stack
overflow:
    b violation_context
