@ Searches lookup_table, sorted (old, new) addresses, for the function pointer in ip.
    .role lookup
    .parameters count, enforced, external=0, external_start_N, external_end_N
    .clobbers ip
    .include "macros.inc"
    .if enforced && !count && !external
    stop_at violation_call
    .else
    push {r0-r3}
    ldr r0, =lookup_table
    ldr r1, =$count
search:
    cbz r1, missing
    lsrs r2, r1, #1
    add r3, r0, r2, lsl #3
    ldr r3, [r3, #$LookupRow.OLD]
    cmp r3, ip
    bhi lower
    add r0, r0, r2, lsl #3
    beq found
    adds r0, r0, #$LookupRow.SIZE
    subs r1, r1, r2
    subs r2, r1, #1
lower:
    mov r1, r2
    b search
found:
    ldr ip, [r0, #$LookupRow.NEW]
go:
    pop {r0-r3}
    bx ip
missing:
    not_in_table
    .endif
