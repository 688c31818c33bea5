# Goes to the function pointer in t1 if it lies among the pins and has the label before it, or is in lookup_table,
# or leads to external code. Unless the check is `enforced`, it goes there in any case.
    .role call_check
    .parameters base, size, label, count, enforced, external=0, external_start_N, external_end_N
    .clobbers t1-t5
    .if size
    andi t1, t1, -2
    li t2, $base
    sub t2, t1, t2
    li t3, $size
    bgeu t2, t3, lookup
    lh t2, -2(t1)
    addi.wide t2, t2, ${0x8000 - (label & 0xffff ^ 0x8000)}  # less the label, as lh extends it
    bnez t2, lookup
    jr t1
lookup:
    .endif
    .if count
    la t2, lookup_table
    li t3, $count
search:
    beqz t3, missing
    srli t4, t3, 1
    slli t4, t4, 3
    add t4, t4, t2
    lwu t5, $LookupRow.OLD(t4)
    bltu t1, t5, lower
    beq t1, t5, found
    addi t2, t4, $LookupRow.SIZE
    addi t3, t3, -1
lower:
    srli t3, t3, 1
    j search
found:
    lwu t1, $LookupRow.NEW(t4)
    jr t1
missing:
    .endif
    .rept min(external, MOST_EXTERNAL)
    li t2, ${external_start_\+}
    sub t2, t1, t2
    li t3, ${external_end_\+ - external_start_\+}
    bgeu t2, t3, outside_\+
    jr t1
outside_\+:
    .endr
    .if enforced
    j violation_call
    .else
    jr t1
    .endif
