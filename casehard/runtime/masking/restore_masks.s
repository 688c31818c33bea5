# Ends a trap. If mepc has moved on by one instruction, EMN has its mask. Any other change resumes in garbage.
    .role masked_trap
    .clobbers t0-t2
    sw t0, -4(sp)
    sw t1, -8(sp)
    sw t2, -12(sp)
    li t0, ${distance - FRAME}
    add t0, t0, sp
    ecr.lw emb, $Saved.EMB(t0)
    ecr.lw emr, $Saved.EMR(t0)
    csrr t1, mepc
    lw t2, $Saved.MEPC(t0)
    sub t1, t1, t2
    andi t1, t1, $Saved.EMN
    add t0, t0, t1
    ecr.lw eme, $Saved.EME(t0)
    lw t0, -4(sp)
    lw t1, -8(sp)
    lw t2, -12(sp)
    mret
