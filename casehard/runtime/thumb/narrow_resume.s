@ resume.s for ARMv6-M.
    ldr r1, =resume_table
search:
    ldm r1!, {r2}
    adds r1, r1, #8
    cmp r2, #0
    beq refuse
    cmp r2, lr
    bne search
    subs r1, r1, #8
    ldm r1!, {r2}
    mov r3, ip
    lsls r3, r3, #30
    bne refuse
    cmp ip, sp
    blo refuse
    mov r3, ip
    adds r2, r2, r3
    bhs refuse
    $top
    cmp r2, r3
    bhs refuse
    ldr r3, =$shadow_distance
    adds r2, r2, r3
    ldm r2, {r2}
    ldm r1, {r1}
    cmp r2, r1
    bne refuse
    mov r2, sp                  @ the frames that are left behind lose their tokens
    adds r2, r2, r3
    add r3, r3, ip
    movs r1, #0
    b test
wipe:
    stm r2!, {r1}
test:
    cmp r2, r3
    blo wipe
    mov sp, ip
    bx lr
refuse:
    b violation_longjmp
