@ A part of enter.s. The word before the record at $record keeps the interrupted stack's mark.
    ldr r4, =$tasks
    ldr r5, [r4, #8]
    subs r6, $record, #4
    stm r6!, {r5}
    ldr r5, =$main_floor
    str r5, [r4, #8]
