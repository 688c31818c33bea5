@ Every violation ends here, with its cause in r0 and its place in r1. The old stack may have overflowed.
    cpsid i
    ldr r2, =$stack_top
    mov sp, r2
    $record
    $action
stay:
    b stay
