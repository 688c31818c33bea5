# Every violation ends here, with its cause in a0 and the address behind its place in ra. The old stack may have overflowed.
    csrrw t0, mstatus, zero
    li sp, $stack_top
    $keep_record
    $action
stay:
    j stay
