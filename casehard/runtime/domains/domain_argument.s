@ Goes back only if the ip bytes from r0 lie in the running task's domains or live frames. The caller has saved
@ r0 to r3 and lr. Below those the service will keep its own frames, and domain_gate or the trap bounds sp.
    .role service_argument
    .clobbers r1-r3, ip
    .include "macros.inc"
    .if !traps
    ldr r1, =$MPU_CTRL
    ldr r1, [r1]
    cbz r1, allowed             @ the kernel calls
    .endif
    cmp ip, #0
    beq allowed
    adds ip, ip, r0
    bhs refuse
    ldr r1, =$state
    add r2, sp, #20             @ above what the caller has saved
    cmp r0, r2
    blo domains
    ldr r3, [r1, #$State.TOP]
    cmp ip, r3
    bls allowed
domains:
    ldr r1, [r1, #$State.ROW]
    ldr r1, [r1, #$row_windows]
window:
    ldm r1!, {r2, r3}
    cmp r3, #0
    beq refuse
    cmp r0, r2
    blo window
    cmp ip, r3
    bhi window
allowed:
    bx lr
refuse:
    b violation_store
