@ Gives up the whole stack for a new sp in ip. No setjmp cookie may outlive its frame.
    .role stack_reset
    .parameters stack_start, stack_top, shadow_start, shadow_end
    .clobbers ip
    .include "macros.inc"
    push {r0-r3}
    .if has_tasks               @ only thread code on the main stack may give that stack up
    mrs r0, ipsr
    cmp r0, #0
    bne refuse
    mrs r0, control
    lsls r0, r0, #30
    bmi refuse
    ldr r1, =$main_top
    ldr r0, =$first_sp          @ the main stack may have moved
    cmp ip, r0
    bne as_given
    mov ip, r1
as_given:
    ldr r0, =$main_floor
    .else
    ldr r0, =$stack_start
    ldr r1, =$stack_top
    .endif
    cmp ip, r0
    blo refuse
    cmp ip, r1
    bhi refuse
    .if !has_tasks
    wipe shadow_start, shadow_end, wipe_shadow
    .endif
    .if has_cookies
    wipe (main_start + distance) & ~7, main_top + distance, wipe_main_shadow
    .endif
    pop {r0-r3}
    mov sp, ip
    bx lr
refuse:
    b violation_stack
