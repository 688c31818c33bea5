@ Every violation ends here, with its cause in r0. The old stack may have overflowed.
    cpsid i
    ldr r1, =$stack_top
    mov sp, r1
    $action
stay:
    b stay
