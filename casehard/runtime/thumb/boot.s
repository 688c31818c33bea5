@ Wipes what a reset leaves behind, makes the writes listed in boot_table as (address, value), and starts the firmware.
    .role boot
    .parameters generation, regions, reports, shadow_start, shadow_end, watchdog=0
    .clobbers r0-r3, lr
    .include "macros.inc"
    .if watchdog                @ a Kinetis resets unless this is done in its first 256 bus cycles (K20 manual, 23.3.2)
    ldr r0, =$Watchdog.BASE
    ldr r1, =0xc520
    ldr r2, =0xd928
    strh r1, [r0, #$Watchdog.UNLOCK]
    strh r2, [r0, #$Watchdog.UNLOCK]
    dsb #15                     @ no update counts in the cycle after that
    movs r1, #0x10              @ an update must follow; this is the register's value at reset
    strh r1, [r0, #$Watchdog.WINL]
    movs r1, #$WATCHDOG_WAIT
wait:                           @ the firmware can unlock it again only after another 256
    subs r1, r1, #1
    bne wait
    .endif
    .if regions
    probe_mpu generation, regions
    .endif
    .if shadow_end
    wipe shadow_start, shadow_end, wipe_shadow
    .endif
    .if isolated                @ `writable` reads the rows before any task has started
    wipe table_start, table_end, wipe_table
    .endif
    .if has_tasks && !isolated  @ the first switch clears the rows, so that the firmware starts soon
    ldr r0, =$table_start
    movs r1, #0
    str r1, [r0, #$Table.STARTS]
    str r0, [r0, #$Table.IS_STALE]
    ldr r0, =$rows
    str r1, [r0, #$Row.HINT]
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
