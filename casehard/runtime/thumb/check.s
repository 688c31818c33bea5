@ Goes to $target if it lies in the window of pinned functions and has the label before it.
    $save
    $subtract_base
    cmp $scratch, #$size
    bhs unlabelled
    ldr $scratch, [$target, #-5]
    $compare_label
    bne unlabelled
    $restore
    bx $target
unlabelled:
    $restore
    mov ip, $target
    b lookup
