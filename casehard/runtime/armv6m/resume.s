@ Ends a longjmp, with the new sp in ip and the setjmp site in lr. That site must have a row in resume_table, and
@ its frame must still be live, which its cookie in the shadow shows.
    .role longjmp
    .parameters shadow_distance
    .clobbers r1-r3
    .include "../thumb/macros.inc"
    require_sp_above_floor
    ldr r1, =resume_table
search:
    ldm r1!, {r2}
    adds r1, r1, #${SetjmpRow.SIZE - SetjmpRow.COOKIE_OFFSET}
    cmp r2, #0
    beq refuse
    cmp r2, lr
    bne search
    subs r1, r1, #${SetjmpRow.SIZE - SetjmpRow.COOKIE_OFFSET}
    ldm r1!, {r2}
    mov r3, ip
    lsls r3, r3, #30
    bne refuse
    cmp ip, sp
    blo refuse
    mov r3, ip
    adds r2, r2, r3
    bhs refuse
    load_stack_top r3
    cmp r2, r3
    bhs refuse
    ldr r3, =$shadow_distance
    adds r2, r2, r3
    ldm r2, {r2}
    ldm r1, {r1}
    eors r2, r2, r1
    tst r2, r1                  @ it has this call's bit, whatever other calls have set
    bne refuse
    lsls r2, r2, #16            @ and its low half names this function
    bne refuse
    mov r2, sp                  @ the frames that are left behind lose their cookies
    adds r2, r2, r3
    add r3, r3, ip
    movs r1, #0
    b test
clear:
    stm r2!, {r1}
test:
    cmp r2, r3
    blo clear
    mov sp, ip
    bx lr
refuse:
    b violation_longjmp
