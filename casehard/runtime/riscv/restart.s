# Gives up the whole stack for a new sp in t1, and goes back to t2. No token or record may outlive its frame.
    $only_main
    andi t1, t1, -$width
    li t3, $stack_start
    bltu t1, t3, violation_stack
    li t3, $stack_top
    bltu t3, t1, violation_stack
    $open
    $wipe
    li t3, $records
    addi t4, t3, $header
    sx t4, 0(t3)
    mv sp, t1
    $close
    jr t2
