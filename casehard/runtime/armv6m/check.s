@ Goes to ip if that lies in the window of pinned functions and has the label before it.
@ A tail call makes the push itself, and enters behind it.
    .role call_check
    .names check_ip
    .parameters base, size, label
    push {r0, r1}
    ldr r0, =-$base
    add r0, r0, ip
    ldr r1, =$size
    cmp r0, r1
    bhs unlabelled
    mov r0, ip
    lsrs r1, r0, #1             @ without the Thumb bit, the loads would not be aligned
    blo unlabelled
    subs r0, r0, #7
    ldrh r1, [r0, #2]
    ldrh r0, [r0, #4]
    lsls r0, r0, #16
    orrs r0, r0, r1
    ldr r1, =-$label            @ the label itself may stand only before a pin
    adds r0, r0, r1
    bne unlabelled
    pop {r0, r1}
    bx ip
unlabelled:
    ldr r0, =lookup+1
    bx r0
