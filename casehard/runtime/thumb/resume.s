@ Ends a longjmp, with the new sp in ip and the setjmp site in lr. That site must have a row in resume_table, and
@ its frame must still be live, which its cookie in the shadow shows.
    .role longjmp
    .parameters shadow_distance
    .clobbers r1-r3
    .include "macros.inc"
    require_sp_above_floor
    ldr r1, =resume_table
search:
    ldr r2, [r1], #$SetjmpRow.SIZE
    cbz r2, refuse
    cmp r2, lr
    bne search
    ldrd r2, r3, [r1, #${SetjmpRow.COOKIE_OFFSET - SetjmpRow.SIZE}]
    tst ip, #3
    bne refuse
    cmp ip, sp
    blo refuse
    load_stack_top r1
    adds r2, r2, ip
    bhs refuse
    cmp r2, r1
    bhs refuse
    ldr r1, =$shadow_distance
    ldr r2, [r2, r1]
    eors r2, r2, r3
    tst r2, r3                  @ it has this call's bit, whatever other calls have set
    bne refuse
    lsls r2, r2, #16            @ and its low half names this function
    bne refuse
    add r2, sp, r1              @ the frames that are left behind lose their cookies
    add r3, ip, r1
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
