@ Returns only to the kernel. It is called, with r0 saved, by a function that is unfit for tasks and has a label.
    .role kernel_guard
    .clobbers r0
    .if traps
    mrs r0, ipsr
    cbnz r0, kernel
    mrs r0, control
    .else
    ldr r0, =$MPU_CTRL
    ldr r0, [r0]
    .endif
    and r0, r0, #1
    cbz r0, kernel
    b violation_call
kernel:
    bx lr
