/* Interrupts that no kernel uses: a spare one that a program raises itself and, on Cortex-M, a
 * more urgent one that the board's timer raises too. */
#pragma once
#include "board.h"

#define INLINE __attribute__((always_inline)) static inline

#ifdef __arm__
#define ICSR REG(0xE000ED04)
#define SYSTICK_CONTROL REG(0xE000E010)
#define SYSTICK_RELOAD REG(0xE000E014)
#define SYNCHRONIZE() __asm volatile("dsb; isb" ::: "memory")

#ifdef __ARM_ARCH_8M_MAIN__
#define BOARD_TIMER 0x50000000
#define URGENT_IRQ 3
#else
#define BOARD_TIMER 0x40000000
#define URGENT_IRQ 8
#endif
#define SPARE_IRQ 6

void on_spare_interrupt(void), on_urgent_interrupt(void);

#define SECOND_TIMER (BOARD_TIMER + 0x1000)
#define TOP_IRQ (URGENT_IRQ + 1)

INLINE void enable_irq(unsigned irq, unsigned priority) {
    REG(0xE000E400 + (irq & ~3)) |= priority << 8 * (irq & 3); /* ARMv6-M takes only whole words */
    REG(0xE000E100) = 1u << irq;
}
INLINE void raise_irq(unsigned irq) { REG(0xE000E200) = 1u << irq; SYNCHRONIZE(); }

/* FreeRTOS masks the spare one in its critical sections, and the urgent one only on ARMv6-M. */
INLINE void enable_spare_interrupt(void) { enable_irq(SPARE_IRQ, 0x80); }
INLINE void enable_urgent_interrupt(void) { enable_irq(URGENT_IRQ, 0x40); }
INLINE void raise_spare_interrupt(void) { raise_irq(SPARE_IRQ); }
#else
#define MSIP REG(0x02000000)
#define MTIMECMP 0x02004000
INLINE void enable_spare_interrupt(void) { __asm volatile("csrsi mie, 8" ::: "memory"); }
INLINE void raise_spare_interrupt(void) { MSIP = 1; while (MSIP) {} }

/* No run is long enough to reach the timer's upper word. */
INLINE void interrupt_after(unsigned ticks) { REG(MTIMECMP) = REG(COUNTER) + ticks; REG(MTIMECMP + 4) = 0; }
#endif
