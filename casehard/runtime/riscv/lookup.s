# Searches lookup_table, sorted (old, new) addresses, for the function pointer in t1.
    la t2, lookup_table
    li t3, $count
search:
    beqz t3, missing
    srli t4, t3, 1
    slli t4, t4, 3
    add t4, t4, t2
    lwu t5, 0(t4)
    bltu t1, t5, lower
    beq t1, t5, found
    addi t2, t4, 8
    addi t3, t3, -1
lower:
    srli t3, t3, 1
    j search
found:
    lwu t1, 4(t4)
    jr t1
missing:
