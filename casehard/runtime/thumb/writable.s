@ One window of the routine that refuses unless the r5 bytes from r4 are writable; r5 is now their end.
@ It changes r4-r6, and keeps nothing in memory, where an interrupt could change it.
    ldr r6, =$start
    cmp r4, r6
    blo outside_$start
    ldr r6, =$end
    cmp r5, r6
    bhi outside_$start
    bx lr
outside_$start:
