@ Wipes what a reset leaves behind, makes the writes listed in boot_table as (address, value), and starts the firmware.
    .role boot
    .parameters generation, regions, reports, shadow_start, shadow_end
    .clobbers r0-r3, lr
    .include "macros.inc"
    .if regions
    probe_mpu generation, regions
    .endif
    .if shadow_end
    wipe shadow_start, shadow_end, wipe_shadow
    .endif
    .if has_tasks
    wipe table_start, table_end, wipe_table
    .endif
    .if !armv6m                 @ which always aligns its frames
    ldr r0, =${Scb.BASE + Scb.CCR}
    ldr r1, [r0]
    orr r1, r1, #0x200          @ STKALIGN, which the oldest Cortex-M3 leaves off
    str r1, [r0]
    .endif
    ldr r0, =boot_table
write:
    ldm r0!, {r1, r2}
    .if armv6m                  @ a Cortex-M0 ignores the write to VTOR
    cmp r1, #0
    beq done
    stm r1!, {r2}
    .else
    cbz r1, done
    str r2, [r1]
    .endif
    b write
done:
    dsb #15
    isb #15
    .if armv6m
    ldr r0, =0xffffffff         @ as after a reset
    mov lr, r0
    ldr r0, =firmware_reset+1
    bx r0
    .else
    b firmware_reset
    .endif
