# Goes back to t0 only if the bytes that an argument points to lie in one of the windows.
# `pointer` is the number of that argument, and `size_from`, unless zero, one more than that of its size.
    .role argument_check
    .names argument_*
    .parameters pointer, size, size_from, count, start_N, end_N
    .clobbers t1, t2
    .if size_from
    mv t1, a${size_from - 1}
    .else
    li t1, $size
    .endif
    add t1, t1, a$pointer
    bltu t1, a$pointer, refuse
    .rept min(count, MOST_WINDOWS)
    li t2, ${start_\+}
    bltu a$pointer, t2, outside_\+
    li t2, ${end_\+}
    bgeu t2, t1, inside
outside_\+:
    .endr
refuse:
    mv ra, t0
    j violation_store
inside:
    jr t0
