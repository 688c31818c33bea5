# Sorts out the traps that are violations, with the interrupted sp in s0, mcause in a2 and mstatus in a3.
    li a4, $mprv
    and a4, a4, a3
    beqz a4, violation_pmp      # the boot stub did not get through
    li a4, $stack_start
    bltu s0, a4, violation_stack
    addi a4, a2, -7
    beqz a4, violation_store
