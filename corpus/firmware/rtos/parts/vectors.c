/* Replaces the C library's Cortex-M vector table, which ends at SysTick. */
#include <semihost.h>
#include <unistd.h>
#include "machine.h"

static void unexpected(void) {
    sys_semihost_write0("FAULT\n");
    _exit(70);
}

#define OPTIONAL __attribute__((weak, alias("unexpected")))
OPTIONAL void arm_pendsv_isr(void);
OPTIONAL void on_spare_interrupt(void);
OPTIONAL void on_urgent_interrupt(void);
OPTIONAL void on_top_interrupt(void);
void _start(void), arm_svc_isr(void), arm_systick_isr(void);
extern char __stack[];

__attribute__((section(".data.init.enter"), aligned(128))) const void *const __interrupt_vector[32] = {
    __stack, _start, [2 ... 31] = unexpected,
    [11] = arm_svc_isr, [14] = arm_pendsv_isr, [15] = arm_systick_isr,
    [16 + SPARE_IRQ] = on_spare_interrupt, [16 + URGENT_IRQ] = on_urgent_interrupt,
    [16 + TOP_IRQ] = on_top_interrupt,
};
