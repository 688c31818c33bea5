/* An interrupt that no kernel uses, which a program raises by itself. */
#pragma once
#include "board.h"

#define INLINE __attribute__((always_inline)) static inline

#ifdef __arm__
#define ICSR REG(0xE000ED04)
#define SYNCHRONIZE() __asm volatile("dsb; isb" ::: "memory")

/* The C library's vector table ends at SysTick, so the spare one is the NMI. */
#define on_spare_interrupt arm_nmi_isr
INLINE void enable_spare_interrupt(void) {}
INLINE void raise_spare_interrupt(void) { ICSR = 1u << 31; SYNCHRONIZE(); }
#else
#define MSIP REG(0x02000000)
INLINE void enable_spare_interrupt(void) { __asm volatile("csrsi mie, 8" ::: "memory"); }
INLINE void raise_spare_interrupt(void) { MSIP = 1; while (MSIP) {} }
#endif
