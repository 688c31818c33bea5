@ enter.s for ARMv6-M, with EXC_RETURN in ip and the handler in lr. No frame has floating-point state.
@ Here and in the other narrow routines, no load or store has offset 0: a fault handler may step over those.
    ldr r0, =$stack_start
    cmp sp, r0
    blo too_deep
    ldr r0, =$records
    ldm r0!, {r1, r2}
    subs r0, r0, #8
    $room_for_mark
    ldr r3, =$last_record
    cmp r1, r3
    bhi overflow
    movs r3, #48
    adds r3, r3, r1
    stm r0!, {r3}
    mrs r3, ipsr
    stm r1!, {r3}
    stm r1!, {r2}
    adds r1, r1, #4
    stm r1!, {r4-r7}
    mov r3, r8
    mov r4, r9
    mov r5, r10
    mov r6, r11
    mov r7, ip
    stm r1!, {r3-r7}
    mov r8, r1
    ldm r2, {r2}                @ the innermost exception whose frame is safe
    mov r3, sp
    $first_link
frame:
    $locate
    ldr r4, =$last_frame
    cmp r1, r4
    bhi overflow
    movs r4, #36
    adds r4, r4, r1
    subs r0, r0, #4
    stm r0!, {r4}
    stm r1!, {r3}
    ldm r3!, {r4-r7}
    stm r1!, {r4-r7}
    ldm r3!, {r4-r7}            @ ip, lr, pc, xPSR
    stm r1!, {r4-r7}
    $one_frame
    lsls r6, r7, #23
    lsrs r6, r6, #23
    beq saved
    cmp r6, r2
    beq saved
    lsrs r7, r7, #10            @ padding
    blo frame
    adds r3, r3, #4
    b frame
saved:
    mov r2, r8
    subs r2, r2, #48
    $save_mark
    str r1, [r2, #8]
    ldr r1, [r2, #28]
    mov r8, r1
    stm r0!, {r2}
    adds r2, r2, #12
    ldm r2!, {r4-r7}
    mov r0, lr
    mov lr, ip
    mov ip, r0
    ldr r0, [r2, #20]           @ the first frame
    ldm r0, {r0-r3}
    bx ip
too_deep:
    b violation_stack
overflow:
    b violation_context
