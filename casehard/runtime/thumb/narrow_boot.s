@ boot.s for ARMv6-M, which always aligns its frames. A Cortex-M0 ignores the write to VTOR.
    ldr r0, =boot_table
write:
    ldm r0!, {r1, r2}
    cmp r1, #0
    beq done
    stm r1!, {r2}
    b write
done:
    dsb #15
    isb #15
    ldr r0, =0xffffffff         @ as after a reset
    mov lr, r0
    ldr r0, =firmware_reset+1
    bx r0
