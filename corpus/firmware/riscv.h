/* Machine mode, for the programs that run only on RISC-V. */
#pragma once

#if __riscv_xlen == 64
#define STORE sd
#define LOAD ld
#define POINTER .dword
#define WORD_SHIFT 3
#else
#define STORE sw
#define LOAD lw
#define POINTER .word
#define WORD_SHIFT 2
#endif

#ifndef __ASSEMBLER__
#include "board.h"

typedef uintptr_t word;

#define CSR_READ(csr) ({ word value_; __asm volatile("csrr %0, " #csr : "=r"(value_)::"memory"); value_; })
#define CSR_SWAP(csr, value) ({ word old_; __asm volatile("csrrw %0, " #csr ", %1" : "=r"(old_) : "r"((word)(value)) : "memory"); old_; })
#define CSR_WRITE(csr, value) __asm volatile("csrw " #csr ", %0" ::"r"((word)(value)) : "memory")
#define CSR_SET(csr, bits) __asm volatile("csrs " #csr ", %0" ::"r"((word)(bits)) : "memory")
#define CSR_CLEAR(csr, bits) __asm volatile("csrc " #csr ", %0" ::"r"((word)(bits)) : "memory")
#define HANDLER __attribute__((interrupt("machine"), aligned(4)))

enum { STATUS_MIE = 8, STATUS_MPP = 3 << 11, STATUS_MPRV = 1 << 17 };
enum { SOFTWARE_INTERRUPT = 1 << 3, TIMER_INTERRUPT = 1 << 7 };
enum { ILLEGAL_INSTRUCTION = 2, BREAKPOINT = 3, USER_ECALL = 8, MACHINE_ECALL = 11 };
#define MSIP REG(0x02000000)
#define MTIMECMP 0x02004000

/* The service's number is in a7, its arguments in a0 and a1, and its result in a0. */
__attribute__((always_inline)) static inline word ecall(word service, word first, word second) {
    register word a0 __asm("a0") = first, a1 __asm("a1") = second, a7 __asm("a7") = service;
    __asm volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a7) : "memory");
    return a0;
}

/* Defines `entry`, which saves what a call may change and passes it to `handler`. `around` runs first and last. */
struct frame { word a[8], t[7], ra; };
#define TEXT_(...) #__VA_ARGS__
#define TEXT(...) TEXT_(__VA_ARGS__)
#define EACH_SAVED(move) \
    ".set .Lslot, 0\n.irp saved, a0, a1, a2, a3, a4, a5, a6, a7, t0, t1, t2, t3, t4, t5, t6, ra\n" \
    TEXT(move) " \\saved, .Lslot(sp)\n.set .Lslot, .Lslot + " TEXT(__SIZEOF_POINTER__) "\n.endr\n"
#define TRAP_ENTRY(entry, handler, around) \
    void entry(void); \
    __asm(".pushsection .text." #entry ", \"ax\"\n.balign 4\n.globl " #entry "\n.type " #entry ", @function\n" \
          #entry ": " around "\naddi sp, sp, -16 * " TEXT(__SIZEOF_POINTER__) "\n" EACH_SAVED(STORE) \
          "mv a0, sp\ncall " #handler "\n" \
          EACH_SAVED(LOAD) "addi sp, sp, 16 * " TEXT(__SIZEOF_POINTER__) "\n" around "\nmret\n" \
          ".size " #entry ", . - " #entry "\n.popsection")
#endif
