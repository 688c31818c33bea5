@ Stops unless the core has the expected MPU with enough regions, then turns every region off.
    ldr r0, =0xe000ed00
    ldr r1, [r0, #0x50]         @ ID_MMFR0
    ubfx r1, r1, #4, #4
    cmp r1, #$generation
    bne missing
    ldr r1, [r0, #0x90]         @ MPU_TYPE
    ubfx r1, r1, #8, #8
    cmp r1, #$regions
    bhs present
missing:
    b $on_missing
present:
    movs r2, #0
    str r2, [r0, #0x94]         @ MPU_CTRL
disable:
    subs r1, r1, #1
    str r1, [r0, #0x98]         @ MPU_RNR
    str r2, [r0, #0xa0]         @ MPU_RASR, or MPU_RLAR
    bne disable
