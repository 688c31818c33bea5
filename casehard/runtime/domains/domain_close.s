@ A service returns here. Only ip changes, since a caller may keep values in any other register.
    .role service_exit
    .clobbers ip, lr
    ldr ip, =$MPU_CTRL
    mov lr, #$ENFORCING
    str lr, [ip]
    dsb #15
    ldr lr, =$state
    ldr lr, [lr, #$State.BACK]
    .if traps
    mrs ip, control
    orr ip, ip, #1
    msr control, ip
    .endif
    isb #15
    bx lr
