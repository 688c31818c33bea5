# Every violation ends here, with its cause in a0. The old stack may have overflowed.
    csrrw t0, mstatus, zero
    li sp, $stack_top
    $action
stay:
    j stay
