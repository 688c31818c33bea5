@ An odd place is a return address, and is moved back into its call.
    lsls r2, r1, #31
    lsrs r2, r2, #30
    subs r1, r1, r2
    ldr r2, =$mark
    ldr r3, =$record
    stm r3!, {r0-r2}
