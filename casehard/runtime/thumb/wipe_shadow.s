@ RAM survives a reset, and so would the tokens of old setjmp calls.
    ldr r0, =$shadow_start
    ldr r1, =$shadow_end
    movs r2, #0
    movs r3, #0
wipe_$shadow_start:
    stm r0!, {r2, r3}
    cmp r0, r1
    blo wipe_$shadow_start
