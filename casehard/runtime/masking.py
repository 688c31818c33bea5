"""The two sequences that keep the mask registers across a trap. They are accepted only word for word.

They keep them in the shadow of the words below sp, so that a handler finds the stack as it would without masks.
"""

from __future__ import annotations

FRAME = 36  # how far below sp they start; a function's return mask may lie in the first word


def _frame_in_t0(distance: int) -> str:
    return f"li t0, {distance - FRAME}\nadd t0, t0, sp"


def enter(distance: int) -> str:
    return f"""
        sw t0, -4(sp)
        {_frame_in_t0(distance)}
        ecr.sw eme, 0(t0)
        ecr.sw emn, 4(t0)
        ecr.sw emb, 8(t0)
        ecr.sw emr, 12(t0)
        sw t1, 20(t0)
        lw t1, -4(sp)
        sw t1, 16(t0)
        csrr t1, mepc
        sw t1, 24(t0)
    """


def reload(distance: int) -> str:
    return f"{_frame_in_t0(distance)}\nlw t1, 20(t0)\nlw t0, 16(t0)"


def leave(distance: int) -> str:
    """If mepc has moved on by one instruction, the word at 4 has its mask. Any other change resumes in garbage."""
    return f"""
        sw t0, -4(sp)
        sw t1, -8(sp)
        sw t2, -12(sp)
        {_frame_in_t0(distance)}
        ecr.lw emb, 8(t0)
        ecr.lw emr, 12(t0)
        csrr t1, mepc
        lw t2, 24(t0)
        sub t1, t1, t2
        andi t1, t1, 4
        add t0, t0, t1
        ecr.lw eme, 0(t0)
        lw t0, -4(sp)
        lw t1, -8(sp)
        lw t2, -12(sp)
        mret
    """
