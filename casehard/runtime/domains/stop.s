@ Comes before the usual violation routine, which needs privilege and writes its record.
    if traps
    mrs r2, ipsr
    cbnz r2, privileged
    mrs r2, control
    lsls r2, r2, #31
    beq privileged
    svc #$VIOLATE
privileged:
    end
    cpsid i
    ldr r2, =$MPU_CTRL
    movs r3, #0
    str r3, [r2]
    dsb #15
    isb #15
