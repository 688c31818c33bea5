@ Copies the interrupted registers to a protected Record, with EXC_RETURN in ip, then runs the handler in lr.
@ It works as thumb/enter.s does, but no frame has floating-point state.
@ Here and in the other ARMv6-M routines, no load or store has offset 0: a fault handler may step over those.
    .role exception_entry
    .parameters records, records_end, stack_start, one_frame=0
    .clobbers r0-r8, ip, lr
    .include "../thumb/macros.inc"
    require_plain_frame ip, refuse
    .if has_tasks
    ldr r0, =$main_floor
    .else
    ldr r0, =$stack_start
    .endif
    cmp sp, r0
    blo too_deep
    ldr r0, =$records
    ldm r0!, {r1, r2}           @ the new record, and the current one
    subs r0, r0, #$Header.THREAD_MODE
    .if has_tasks
    adds r1, r1, #${-Record.STACK_LIMIT}
    .endif
    ldr r3, =${records_end - Record.SIZE}
    cmp r1, r3
    bhi refuse
    movs r3, #$Record.COPIES
    adds r3, r3, r1
    stm r0!, {r3}
    mrs r3, ipsr
    stm r1!, {r3}
    stm r1!, {r2}
    adds r1, r1, #${Record.R4 - Record.END}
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
    .if has_tasks
    mov r5, ip
    .endif
frame:
    .if has_tasks               @ EXC_RETURN is in the last frame's lr or, once its handler has called us, in its ip
    cmp r5, #0
    blt link
    movs r5, r4
link:
    lsls r5, r5, #29
    bpl located
    mrs r3, psp
    ldr r4, [r3, #$Frame.XPSR]  @ a task's frame is the last: a forged one behind it would hide a change of psp
    lsls r4, r4, #23
    bne refuse
located:
    .endif
    ldr r4, =${records_end - Copy.SIZE}
    cmp r1, r4
    bhi refuse
    movs r4, #$Copy.SIZE
    adds r4, r4, r1
    subs r0, r0, #$Header.CURRENT
    stm r0!, {r4}
    stm r1!, {r3}
    ldm r3!, {r4-r7}
    stm r1!, {r4-r7}
    ldm r3!, {r4-r7}            @ ip, lr, pc, xPSR
    stm r1!, {r4-r7}
    .if one_frame               @ external handlers have no record
    b saved
    .endif
    lsls r6, r7, #23            @ the exception that was interrupted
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
    subs r2, r2, #$Record.COPIES
    save_stack_limit r2
    str r1, [r2, #$Record.END]
    ldr r1, [r2, #$Record.R8]
    mov r8, r1
    stm r0!, {r2}
    adds r2, r2, #$Record.R4
    ldm r2!, {r4-r7}
    mov r0, lr
    mov lr, ip
    mov ip, r0
    ldr r0, [r2, #${Record.SP - Record.R8}]
    ldm r0, {r0-r3}
    bx ip
too_deep:
    b violation_stack
refuse:
    stop_at violation_context
