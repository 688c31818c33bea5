    li t1, $records_end
    sw a0, 0(t1)
    addi ra, ra, -2
    sw ra, 4(t1)
    li ra, $mark_word
    sw ra, 8(t1)
