"""The two sequences that keep the mask registers across a trap. They are accepted only word for word."""

from __future__ import annotations

FRAME = 32
KEPT = (0, 4, 8, 12, 24)  # the offsets in it that LEAVE relies on

ENTER = f"""
    addi sp, sp, -{FRAME}
    ecr.sw eme, 0(sp)
    ecr.sw emn, 4(sp)
    ecr.sw emb, 8(sp)
    ecr.sw emr, 12(sp)
    sw t0, 16(sp)
    sw t1, 20(sp)
    csrr t0, mepc
    sw t0, 24(sp)
"""
RELOAD = """
    lw t0, 16(sp)
    lw t1, 20(sp)
"""
# If mepc has moved on by one instruction, the word at 4 has its mask. Any other change resumes in garbage.
LEAVE = f"""
    sw t0, 16(sp)
    sw t1, 20(sp)
    csrr t0, mepc
    lw t1, 24(sp)
    sub t0, t0, t1
    andi t0, t0, 4
    add t0, t0, sp
    ecr.lw eme, 0(t0)
    ecr.lw emb, 8(sp)
    ecr.lw emr, 12(sp)
    {RELOAD}
    addi sp, sp, {FRAME}
    mret
"""
