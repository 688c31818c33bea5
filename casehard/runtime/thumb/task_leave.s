@ A part of leave.s. A nested exception that has covered a task's frame must leave psp at that frame.
    mov r2, lr
    lsls r2, r2, #28
    bmi psp_kept
    ldr r2, [r1, #8]
    subs r2, r2, #52            @ ip and lr of the last frame but one; one of them is its EXC_RETURN
    ldr r3, [r2, #48]
    lsls r3, r3, #23
    bne psp_kept
    ldm r2!, {r4, r5}
    cmp r5, #0
    blt link
    movs r5, r4
link:
    lsls r5, r5, #29
    bpl psp_kept
    ldr r3, [r2, #8]
    mrs r4, psp
    cmp r3, r4
    beq psp_kept
    b violation_context
overrun:
    b violation_stack
psp_kept:
    ldr r4, =$tasks
    ldr r5, [r4, #8]
    ldr r6, =$main_floor
    cmp r5, r6
    blo overrun
    subs r6, r1, #4
    ldm r6, {r6}
    str r6, [r4, #8]
