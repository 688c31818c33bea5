/* Code that only people, or rarely a compiler, write. Each function maps r0 to a result. */
    .syntax unified
    .thumb
    .macro function name
    .section .text.\name
    .global \name
    .type \name, %function
    .balign 4
\name:
    .endm

function return_through_r3
    push {r4, lr}
    bl twice
    adds r0, #1
    pop {r4}
    pop {r3}
    bx r3

function twice
    adds r0, r0, r0
    bx lr

function pair_as_prologue
    strd r4, lr, [sp, #-16]!
    mov lr, r0              @ lr as data
    add r4, lr, lr
    add r0, r4, lr
    bl twice
    ldrd r4, lr, [sp], #16
    b twice

function link_in_a_register
    push {r4}
    mov r4, lr
    bl twice
    mov lr, r4
    pop {r4}
    bx lr

function jump_by_pop
    push {r0, r1, r2}
    ldr r0, 1f
    adr r1, 1f
    adds r0, r0, r1
    str r0, [sp, #8]
    pop {r0, r1, pc}
    .balign 4
1:  .word only_popped - 1b

function only_popped
    adds r0, #77
    bx lr

function add_to_pc
    cmp r0, #2
    bhi 4f
    add r0, pc
    ldrb r0, [r0, #4]
    lsls r0, r0, #1
    add pc, r0
0:  .byte (1f - 0b - 2) / 2, (2f - 0b - 2) / 2, (3f - 0b - 2) / 2, 0
1:  movs r0, #11
    bx lr
2:  movs r0, #22
    bx lr
3:  movs r0, #33
4:  bx lr

function absolute_table
    b 2f
1:  movs r0, #5             @ a case that lies before its table
    bx lr
2:  and r0, r0, #1
    adr r1, 3f
    ldr pc, [r1, r0, lsl #2]
    .balign 4
3:  .word 1b + 1, 4f + 1
4:  movs r0, #6
    bx lr

function own_middle
    push {r4, lr}
    mov r4, r0
    cmp r0, #3
    it lo
    bllo 1f
    adds r0, r4, #100
    pop {r4, pc}
1:  cmp r4, #1
    it eq
    popeq {r4, pc}
    adds r4, #10
    bx lr

function two_entries
    adds r0, #3
    .global second_entry
    .type second_entry, %function
second_entry:
    push {r4, lr}
    mov r4, r0
.Lshared_tail:
    adds r0, r4, #1
    bl twice
    pop {r4, pc}

function borrows_a_tail
    push {r4, lr}
    adds r4, r0, #7
    b .Lshared_tail

function data_after_a_call
    push {r4, lr}
    ldr r1, 2f
    cmp r0, #100
    bhi 1f
    adds r0, r0, r1
    pop {r4, pc}
1:  ldr r3, =abort
    blx r3
    .balign 4
2:  .word 0xbd10bd10
    .ltorg

function escaping_literal
    adr r1, 1f
    and r0, r0, #1
    ldr r0, [r1, r0, lsl #2]
    ldr r1, 2f
    add r0, r1
    bx lr
    .balign 4
1:  .word 0x47704770
2:  .word 0x1234

function flags_across_stores
    push {r4-r7, lr}
    ldr r1, =cell_pointer
    ldr r1, [r1]
    movs r2, #4
    cmp r0, #2
    str r0, [r1, #-4]
    strd r0, r2, [r1, #400]
    ite lo
    strlo r2, [r1, r2]
    addhs r2, #1
    itet eq
    moveq r3, #1
    movne r3, #2
    strbeq r3, [r1], #1
    adc r0, r2, r3
    ldr r3, [r1, #-4]
    add r0, r3
    pop {r4-r7, pc}

function no_free_register
    push {r4-r11, lr}
    ldr r1, =cell_pointer
    ldr r1, [r1]
    .irp n, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14
    add r\n, r0, #\n
    .endr
    cmp r0, #2
    str r5, [r1, r2, lsl #2]
    stmdb r1, {r1, r6}
    .irp n, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14
    adc r0, r0, r\n
    .endr
    ldr r3, [r1, r2, lsl #2]
    ldr r2, [r1, #-4]
    add r0, r3
    add r0, r2
    pop {r4-r11, pc}

function out_of_range
    ldr.w r1, =cell_pointer
    ldr r1, [r1]
    cbz r0, 1f
    .rept 60
    str r0, [r1, r0]
    .endr
1:  and r3, r0, #1
    tbb [pc, r3]
0:  .byte (2f - 0b) / 2, (4f - 0b) / 2
2:  .rept 200
    stmia r1!, {r0}
    .endr
4:  ldrd r2, r3, 3f
    .rept 300
    strb r0, [r1, r0]
    .endr
    adds r0, r0, r2
    adds r0, r0, r3
    bx lr
    .ltorg
    .balign 4
3:  .word 1000, 20000
