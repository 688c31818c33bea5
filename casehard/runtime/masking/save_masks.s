# Starts a trap: saves the mask registers, t0, t1 and mepc.
    .role masked_trap
    .clobbers t0, t1
    sw t0, -4(sp)
    li t0, ${distance - FRAME}
    add t0, t0, sp
    ecr.sw eme, $Saved.EME(t0)
    ecr.sw emn, $Saved.EMN(t0)
    ecr.sw emb, $Saved.EMB(t0)
    ecr.sw emr, $Saved.EMR(t0)
    sw t1, $Saved.T1(t0)
    lw t1, -4(sp)
    sw t1, $Saved.T0(t0)
    csrr t1, mepc
    sw t1, $Saved.MEPC(t0)
