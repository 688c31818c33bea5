@ Ends a longjmp, with the new sp in ip and the setjmp site in lr. Each row of resume_table is
@ (site, distance from sp to the token, token); a frame that is still live has its token in the shadow.
    ldr r1, =resume_table
search:
    ldr r2, [r1], #12
    cbz r2, refuse
    cmp r2, lr
    bne search
    ldrd r2, r3, [r1, #-8]
    tst ip, #3
    bne refuse
    cmp ip, sp
    blo refuse
    $top
    adds r2, r2, ip
    bhs refuse
    cmp r2, r1
    bhs refuse
    ldr r1, =$shadow_distance
    ldr r2, [r2, r1]
    cmp r2, r3
    bne refuse
    add r2, sp, r1              @ the frames that are left behind lose their tokens
    add r3, ip, r1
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
