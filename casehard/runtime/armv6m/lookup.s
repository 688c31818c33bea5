@ Searches lookup_table, sorted (old, new) addresses, for the function pointer in ip. `check` has pushed r0 and r1.
    .role lookup
    .parameters count, enforced, external=0, external_start_N, external_end_N
    .clobbers r0, r1, ip
    .include "../thumb/macros.inc"
    .if enforced && !count && !external
    stop_at violation_call
    .else
    push {r2, r3}
    ldr r0, =lookup_table
    ldr r1, =$count
search:
    cmp r1, #0
    beq missing
    lsrs r2, r1, #1
    lsls r3, r2, #3
    adds r3, r3, r0
    ldm r3, {r3}
    cmp r3, ip
    bhi lower
    beq found
    adds r2, r2, #1
    subs r1, r1, r2
    lsls r2, r2, #3
    adds r0, r0, r2
    b search
lower:
    movs r1, r2
    b search
found:
    lsls r2, r2, #3
    adds r0, r0, r2
    ldr r0, [r0, #$LookupRow.NEW]
    mov ip, r0
go:
    pop {r2, r3}
    pop {r0, r1}
    bx ip
missing:
    not_in_table
    .endif
