/* The microkernel's context switch. Unlike FreeRTOS, it keeps registers in the control block. */
#define FUNCTION(name) .section .text.name, "ax"; .balign 4; .global name; .type name, %function; name:
#define END(name) .size name, . - name

#ifdef __arm__
    .syntax unified
    .thumb

/* A control block begins with the stack pointer, EXC_RETURN, r4-r11 and s16-s31. There is no
 * PendSV: each handler saves the thread, and resumes the one that `decide` returns. */
.macro switch_by decide
    ldr r0, =current
    ldr r0, [r0]
    mrs r1, psp
    mov r2, lr
#ifdef __thumb2__
    stmia r0!, {r1, r2, r4-r11}
#else
    stmia r0!, {r1, r2, r4-r7}
    mov r4, r8
    mov r5, r9
    mov r6, r10
    mov r7, r11
    stmia r0!, {r4-r7}
#endif
#ifdef __ARM_FP
    tst r2, #16
    it eq
    vstmiaeq r0, {s16-s31}
#endif
    bl \decide
#ifdef __thumb2__
    ldmia r0!, {r1, r2, r4-r11}
#else
    adds r0, #24
    ldmia r0!, {r4-r7}
    mov r8, r4
    mov r9, r5
    mov r10, r6
    mov r11, r7
    subs r0, #40
    ldmia r0!, {r1, r2, r4-r7}
#endif
#ifdef __ARM_FP
    tst r2, #16
    it eq
    vldmiaeq r0, {s16-s31}
#endif
    msr psp, r1
    bx r2
    .ltorg
.endm

FUNCTION(arm_svc_isr)
    switch_by on_call
END(arm_svc_isr)

FUNCTION(arm_systick_isr)
    switch_by on_tick
END(arm_systick_isr)

#else
#if __riscv_xlen == 64
#define LOAD ld
#define STORE sd
#define WORD 8
#else
#define LOAD lw
#define STORE sw
#define WORD 4
#endif

/* Slot n of a frame holds xn, and slot 0 the pc. */
.macro each_register operation
    .irp n, 1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \operation x\n, \n * WORD(sp)
    .endr
.endm

FUNCTION(trap_entry)
    csrrw sp, mscratch, sp
    addi sp, sp, -32 * WORD
    each_register STORE
    csrr t0, mscratch
    STORE t0, 2 * WORD(sp)
    csrr t0, mepc
    STORE t0, 0(sp)
    mv a0, sp
    call on_trap
    LOAD t0, 0(sp)
    csrw mepc, t0
    LOAD t0, 2 * WORD(sp)
    csrw mscratch, t0
    each_register LOAD
    addi sp, sp, 32 * WORD
    csrrw sp, mscratch, sp
    mret
END(trap_entry)

/* start_first(registers, top of the trap stack) */
FUNCTION(start_first)
    csrw mscratch, a1
    LOAD t0, 0(a0)
    csrw mepc, t0
    li t0, 0x1880 /* mstatus.MPP and MPIE */
    csrs mstatus, t0
    LOAD ra, 1 * WORD(a0)
    LOAD sp, 2 * WORD(a0)
    LOAD a0, 10 * WORD(a0)
    mret
END(start_first)
#endif
