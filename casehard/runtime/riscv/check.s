# Goes to the function pointer in t1 if it lies among the pins and has the label before it.
    andi t1, t1, -2
    li t2, $base
    sub t2, t1, t2
    li t3, $size
    bgeu t2, t3, lookup
    lh t2, -2(t1)
    addi.wide t2, t2, $minus_label
    bnez t2, lookup
    jr t1
lookup:
