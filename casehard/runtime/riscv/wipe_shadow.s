# RAM survives a reset, and so would the tokens of old setjmp calls.
    li t3, $shadow_start
    li t4, $shadow_end
wipe:
    sx zero, 0(t3)
    addi t3, t3, $width
    bltu t3, t4, wipe
