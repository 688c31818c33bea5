@ Searches lookup_table, sorted (old, new) addresses, for the function pointer in ip.
    push {r0-r3}
    ldr r0, =lookup_table
    ldr r1, =$count
search:
    cbz r1, missing
    lsrs r2, r1, #1
    add r3, r0, r2, lsl #3
    ldr r3, [r3]
    cmp r3, ip
    bhi lower
    add r0, r0, r2, lsl #3
    beq found
    adds r0, r0, #8
    subs r1, r1, r2
    subs r2, r1, #1
lower:
    mov r1, r2
    b search
found:
    ldr ip, [r0, #4]
go:
    pop {r0-r3}
    bx ip
missing:
    $external_tests
    b $on_missing
