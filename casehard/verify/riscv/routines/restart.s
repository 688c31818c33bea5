# Gives up the whole stack for a new sp in t1, and goes back to t2. No setjmp token may outlive its frame.
    andi t1, t1, -$width
    li t3, $stack_start
    bltu t1, t3, violation_stack
    li t3, $stack_top
    bltu t3, t1, violation_stack
    $open
    $wipe
    mv sp, t1
    $close
    jr t2
