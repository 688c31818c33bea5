/* The two ways between the host and an extension. Both switch stacks, and leave no register of the host behind. */
#include "internal.h"

.macro function name
    .balign 16
    .global \name
    .type \name, %function
\name:
.endm

.macro current_frame register
    mrs \register, tpidrro_el0
    ldr \register, [\register]
.endm

.macro each_argument operation, offset
    \operation x0, x1, [sp, #\offset]
    \operation x2, x3, [sp, #\offset + 16]
    \operation x4, x5, [sp, #\offset + 32]
    \operation x6, x7, [sp, #\offset + 48]
.endm

.macro each_preserved operation
    \operation x19, x20, [sp, #FRAME_HOST_REGISTERS]
    \operation x21, x22, [sp, #FRAME_HOST_REGISTERS + 16]
    \operation x23, x24, [sp, #FRAME_HOST_REGISTERS + 32]
    \operation x25, x26, [sp, #FRAME_HOST_REGISTERS + 48]
    \operation x27, x28, [sp, #FRAME_HOST_REGISTERS + 64]
    \operation x29, x30, [sp, #FRAME_HOST_REGISTERS + 80]
    \operation d8, d9, [sp, #FRAME_HOST_REGISTERS + 96]
    \operation d10, d11, [sp, #FRAME_HOST_REGISTERS + 112]
    \operation d12, d13, [sp, #FRAME_HOST_REGISTERS + 128]
    \operation d14, d15, [sp, #FRAME_HOST_REGISTERS + 144]
.endm

/* x15 holds the address of `zeros`. */
.macro clear first, second, more:vararg
    ldp \first, \second, [x15]
    .ifnb \more
    clear \more
    .endif
.endm

.macro clear_vectors first, last, more:vararg
    ld1 {\first\().2d-\last\().2d}, [x15]
    .ifnb \more
    clear_vectors \more
    .endif
.endm

    .text

/* x9 is the entry's row. The frame goes just below the host's stack arguments. */
function __casehard_sfi_enter
    sub sp, sp, #FRAME_SIZE
    each_argument stp, FRAME_ENTRY_VALUES
    str x8, [sp, #FRAME_ENTRY_VALUES + 64]
    each_preserved stp
    str x18, [sp, #FRAME_HOST_X18]
    str x9, [sp, #FRAME_ENTRY]
    mov x0, sp
    bl casehard_sfi_open_entry
    mov x10, x0
    each_argument ldp, FRAME_ENTRY_VALUES
    ldr x8, [sp, #FRAME_ENTRY_VALUES + 64]
    ldr x9, [sp, #FRAME_ENTRY]
    ldr x9, [x9]
    ldp x16, x17, [sp, #FRAME_X16]
    mov sp, x10
    adr x15, zeros
    clear_vectors v8, v11, v12, v15, v16, v19, v20, v23, v24, v27, v28, v31
    clear x10, x11, x12, x13, x14, x18, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29, x15
    blr x9
    /* The extension may come here at any time, with any registers. That ends its innermost entry. */
    current_frame x9
    mov sp, x9
    ldr x18, [sp, #FRAME_HOST_X18]
    stp x0, x1, [sp, #FRAME_ENTRY_VALUES + 72]
    mov x0, sp
    bl casehard_sfi_close_entry
    ldp x0, x1, [sp, #FRAME_ENTRY_VALUES + 72]
    each_preserved ldp
    add sp, sp, #FRAME_SIZE
    ret
    .size __casehard_sfi_enter, . - __casehard_sfi_enter

/* w9 is the import's number. The extension's x19 to x29 stay where they are: the host preserves them. */
function __casehard_sfi_call
    current_frame x10
    mov x15, sp
    mov sp, x10
    stp x15, x30, [sp, #FRAME_EXTENSION_SP]
    ldr x18, [sp, #FRAME_HOST_X18]
    ldp x11, x12, [sp, #FRAME_SHORTCUT_COUNT]
    cmp w9, w11
    b.hs .Lby_the_rules
    add x12, x12, w9, uxtw #4
    ldp x11, x12, [x12]
    cbz x11, .Lby_the_rules
    str x12, [sp, #FRAME_IMPORT]
    mov x8, #0
    blr x11
.Lresume:
    adr x15, zeros
    clear_vectors v4, v7, v16, v19, v20, v23, v24, v27, v28, v31
    ldp x16, x17, [sp, #FRAME_X16]
    ldp x9, x30, [sp, #FRAME_EXTENSION_SP]
    str xzr, [sp, #FRAME_EXTENSION_SP]
    mov sp, x9
    clear x2, x3, x4, x5, x6, x7, x8, x10, x11, x12, x13, x14, x18, x15 /* x9 is the extension's own sp */
    ret

.Lby_the_rules:
    each_argument stp, FRAME_IMPORT_VALUES
    str x8, [sp, #FRAME_IMPORT_VALUES + 64]
    mov x0, sp
    mov w1, w9
    bl casehard_sfi_find_import
    mov x1, x0
    mov x0, sp
    ldr x2, [sp, #FRAME_IMPORT_VALUES + 64]
    ldr x11, [x1, #CROSSING_STACK_ARGUMENTS]
    stp xzr, x11, [sp, #FRAME_IMPORT_VALUES + 64] /* the result's place keeps the size of the stack arguments */
    bl casehard_sfi_before_import
    mov x9, x0
    each_argument ldp, FRAME_IMPORT_VALUES
    ldp x8, x11, [sp, #FRAME_IMPORT_VALUES + 64]
    cbnz x11, .Lwith_stack_arguments
    blr x9
.Lreturned:
    ldr x3, [sp, #FRAME_RESULT_RULE]
    cbz x3, .Lresume
    mov x2, sp
    bl casehard_sfi_after_import
    b .Lresume

.Lwith_stack_arguments:
    ldr x10, [sp, #FRAME_EXTENSION_SP]
    add x11, x11, #15
    and x11, x11, #-16
1:  sub x11, x11, #16
    add x12, x10, x11
    ldp x12, x13, [x12]
    stp x12, x13, [sp, #-16]!
    cbnz x11, 1b
    blr x9
    current_frame x9
    mov sp, x9
    b .Lreturned
    .size __casehard_sfi_call, . - __casehard_sfi_call

/* The host's hook may use the vector registers, in which an entry's arguments wait. */
function casehard_sfi_map_stack_saving_vectors
    .hidden casehard_sfi_map_stack_saving_vectors
    stp x29, x30, [sp, #-144]!
    mov x29, sp
    add x9, sp, #16
    st1 {v0.2d-v3.2d}, [x9], #64
    st1 {v4.2d-v7.2d}, [x9]
    bl casehard_sfi_host_map_stack
    add x9, sp, #16
    ld1 {v0.2d-v3.2d}, [x9], #64
    ld1 {v4.2d-v7.2d}, [x9]
    ldp x29, x30, [sp], #144
    ret
    .size casehard_sfi_map_stack_saving_vectors, . - casehard_sfi_map_stack_saving_vectors

    .balign 64
zeros:
    .space 64

    .section .note.GNU-stack, "", %progbits
