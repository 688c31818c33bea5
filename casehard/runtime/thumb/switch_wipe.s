@ The frames from sp up to r1 are left behind, and lose their tokens. r4-r11 belong to the next task.
    ldr r2, =$stack_start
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
