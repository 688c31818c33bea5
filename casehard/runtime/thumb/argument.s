@ Goes back only if the bytes that an argument points to lie in one of the windows.
@ `pointer` is the number of that argument, and `size_from`, unless zero, one more than that of its size.
    .role argument_check
    .names argument_*
    .parameters pointer, size, size_from, count, start_N, end_N
    .requires pointer < 4
    .include "macros.inc"
    push {r4, r5}
    .if size_from
    movs r5, r${size_from - 1}
    .else
    ldr r5, =$size
    .endif
    adds r5, r5, r$pointer
    bhs refuse
    .rept min(count, MOST_WINDOWS)
    ldr r4, =${start_\+}
    cmp r$pointer, r4
    blo outside_\+
    ldr r4, =${end_\+}
    cmp r5, r4
    bls inside
outside_\+:
    .endr
refuse:
    stop_at violation_store
inside:
    pop {r4, r5}
    bx lr
