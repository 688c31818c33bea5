@ Goes back only if the bytes from the pointer in $pointer lie in one of the windows.
    push {r4, r5}
    $size_into_r5
    adds r5, r5, $pointer
    bhs refuse
    $tests
refuse:
    b violation_store
inside:
    pop {r4, r5}
    bx lr
