# Each value is read back, so too few entries, too coarse a grain or no user mode stops the boot.
    $write_entries
    csrr t0, misa
    beqz t0, untranslated       # a core need not say what it has
    srli t1, t0, 20
    andi t1, t1, 1
    beqz t1, missing
    srli t0, t0, 18
    andi t0, t0, 1
    beqz t0, untranslated
    csrw satp, zero
untranslated:
    li t0, $mprv
    csrs mstatus, t0
    csrr t1, mstatus
    li t2, $mprv_and_mpp
    and t1, t1, t2
    bne t0, t1, missing
