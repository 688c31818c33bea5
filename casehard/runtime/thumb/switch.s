@ Ends an exception from any depth, with the firmware's EXC_RETURN in r0. That is only a request:
@ `leave` is told which of its bits differ, and finds the context that must go with them.
    .role task_switch
    .clobbers r0-r3, ip
    .requires has_tasks
    .include "macros.inc"
    mrs r2, ipsr
    cmp r2, #0
    beq refuse
    cmp r0, #0
    bge refuse
    ldr r1, =$records_start
    ldr r1, [r1, #$Header.CURRENT]
    ldr r2, [r1, #$Record.EXC_RETURN]
    eors r0, r0, r2
    lsls r3, r0, #28            @ the mode may not change
    bmi refuse
    lsls r3, r2, #28
    bpl go                      @ a nested exception must still have its entry sp
    lsls r3, r2, #29
    bpl located
    ldr r1, =$rows              @ handlers run below the frame with which the main stack was suspended
located:
    ldr r1, [r1, #$Record.SP]
    .if has_cookies             @ the frames from sp up to r1 lose them; r4-r11 belong to the next task
    ldr r2, =$area_start
    cmp sp, r2
    blo refuse
    mov ip, r0
    movs r0, #0
    mov r2, sp
unwind:
    cmp r2, r1
    bhs unwound
    ldr r3, =$distance
    adds r3, r3, r2
    stm r3!, {r0}
    adds r2, r2, #4
    b unwind
unwound:
    mov r0, ip
    .endif
    mov sp, r1
go:
    b leave
refuse:
    stop_at violation_context
