@ Makes the writes listed in boot_table as (address, value), and starts the firmware.
    ldr r0, =0xe000ed14
    ldr r1, [r0]
    orr r1, r1, #0x200          @ CCR.STKALIGN, which the oldest Cortex-M3 leaves off
    str r1, [r0]
    ldr r0, =boot_table
write:
    ldm r0!, {r1, r2}
    cbz r1, done
    str r2, [r1]
    b write
done:
    dsb #15
    isb #15
    b firmware_reset
