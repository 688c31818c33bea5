@ What several routines of the pass domains share.
    .equ to_ctrl, Scb.MPU_CTRL - Scb.MPU_RNR  @ r1 mostly points to MPU_RNR
    .equ to_cpacr, Scb.CPACR - Scb.MPU_RNR
    .equ row_windows, RowHeader.WINDOWS - RowHeader.SIZE  @ the routines point behind the header, at the regions
    .equ row_start, RowHeader.START - RowHeader.SIZE
    .equ row_top, RowHeader.TOP - RowHeader.SIZE
    .equ row_slot, RowHeader.SLOT - RowHeader.SIZE
    .equ row_control, RowHeader.CONTROL - RowHeader.SIZE

@ Copies the regions of the row at r0 to MPU_RNR and the registers behind it, a group at a time.
    .macro load_regions
    .rept regions / GROUP
    ldm r0!, {r3-r11}
    stm r1, {r3-r11}
    .endr
    .endm

@ Masks interrupts until the return from the exception, which does not clear FAULTMASK after NMI or every HardFault.
    .macro mask_interrupts
    mrs r2, ipsr
    cmp r2, #3
    bls masked
    cpsid f
masked:
    .endm

@ Turns the MPU off, and leaves in r2 what MPU_CTRL was. r1 is MPU_RNR, and r3 the state.
@ With the MPU on, sp is the task's choice. It must leave room for the kernel, below the frames of others.
    .macro suspend_mpu
    ldr r2, [r3, #$State.LIMIT]
    cmp sp, r2
    bhi astray
    ldr r2, =$floor
    cmp sp, r2
    blo astray
    movs r2, #0
    str r2, [r1, #$to_ctrl]
    dsb #15
    isb #15
    movs r2, #$ENFORCING
    .endm

@ Makes the handler whose row is r0 bytes into the table the running task, on the stack below sp. r3 is the state.
    .macro install_task
    mov r10, sp
    ldr r4, =constants
    ldm r4, {r2, r4, r5, r6}
    add r0, r0, r4
    sub r5, r10, r5
    lsrs r5, r5, #$granule_bits
    cmp r5, #$steps
    bhs astray
    add r5, r5, r5, lsl #1      @ a step has six words
    add r2, r2, r5, lsl #3
    ldr r7, [r2], #4            @ its top
    mov r8, r7
    stm r3, {r0, r2, r6-r10}
    mov sp, r7
    load_regions
    ldm r2, {r3-r7}
    stm r1, {r3-r7}
    .endm

@ What `install_task` loads with one instruction.
    .macro install_constants
constants:
    .word domain_steps
    .word domain_rows+$RowHeader.SIZE
    .word $first_step
    .word $floor
    .endm
