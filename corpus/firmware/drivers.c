/* What drivers and fault handlers do with the core. Hardened, it must print exactly the same lines. */
#include <stdio.h>
#include "board.h"

#define NVIC_ISER ((volatile uint32_t *)0xE000E100)
#define NVIC_ISPR ((volatile uint32_t *)0xE000E200)
#define NVIC_IP ((volatile uint8_t *)0xE000E400)
#define SCB_SHP ((volatile uint8_t *)0xE000ED18)
#define SETTLE() __asm volatile("dsb; isb" ::: "memory")

struct systick { volatile uint32_t control, reload, current; };
struct frame { uint32_t r0, r1, r2, r3, ip, lr, pc, xpsr; };
static volatile int ticks, nmis, stepped_over, external, aligned_calls;
static volatile uint32_t exc_return;

/* These pointers come from memory, so no analysis can know that they are system registers. */
static struct systick *volatile timer = (struct systick *)0xE000E010;
static volatile uint8_t *volatile priorities = NVIC_IP;

NOINLINE static void set_priority(int irq, unsigned priority) {
    if (irq >= 0) NVIC_IP[irq] = priority << 4;
    else SCB_SHP[(irq & 15) - 4] = priority << 4;
}
NOINLINE static void enable_irq(int irq) { NVIC_ISER[irq >> 5] = 1u << (irq & 31); }

/* The fault filter has to fetch the value from whichever register held it. */
#define STORE_FROM(name) do { \
        register uint32_t value __asm(#name) = ++count; \
        __asm volatile("str %1, [%0]" ::"r"(&timer->reload), "r"(value) : "memory"); \
        sum = sum * 3 + timer->reload; \
    } while (0)
NOINLINE static uint32_t store_from_each_register(void) {
    uint32_t sum = 0, count = 100;
    STORE_FROM(r0); STORE_FROM(r1); STORE_FROM(r2); STORE_FROM(r3); STORE_FROM(r4); STORE_FROM(r5); STORE_FROM(r6);
    STORE_FROM(r8); STORE_FROM(r9); STORE_FROM(r10); STORE_FROM(r11); STORE_FROM(r12); STORE_FROM(lr);
    return sum;
}

#define WITH_FRAME(handler, body) \
    __attribute__((naked)) void handler(void) { \
        __asm volatile("tst lr, #4; ite eq; mrseq r0, msp; mrsne r0, psp; mov r1, lr; b " #body); \
    }

__attribute__((used)) void system_call(struct frame *frame, uint32_t link) {
    exc_return = link;
    frame->r0 = frame->r0 * ((const uint8_t *)frame->pc)[-2] + frame->r1;
}
WITH_FRAME(arm_svc_isr, system_call)

__attribute__((used)) void step_over(struct frame *frame) { stepped_over++; frame->pc += 2; }
WITH_FRAME(arm_hardfault_isr, step_over)

void arm_nmi_isr(void) { nmis++; }
void arm_systick_isr(void) { if (++ticks == 3) timer->control = 0; }
void EXTI0_IRQHandler(void) { external++; }
NOINLINE static void count_call(void) { aligned_calls++; }
static void (*volatile callback)(void) = count_call;
__attribute__((interrupt)) void arm_pendsv_isr(void) { callback(); count_call(); }

NOINLINE static int call_system(int a, int b) {
    register int r0 __asm("r0") = a, r1 __asm("r1") = b;
    __asm volatile("svc 7" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

NOINLINE static void quiet_interrupts(void) {
    for (int i = 0; i < 8; i++) NVIC_ISER[32 + i] = NVIC_ISPR[32 + i] = ~0u; /* ICER and ICPR */
}

int main(void) {
    quiet_interrupts();
    set_priority(-1, 5);
    set_priority(6, 3);
    priorities[5] = 0x20;
    *(volatile uint16_t *)&priorities[2] = 0x4060;
    printf("priorities %x %x %x %x\n", SCB_SHP[11], NVIC_IP[6], NVIC_IP[5], NVIC_IP[3]);
    printf("registers %lx\n", (unsigned long)store_from_each_register());

    timer->reload = 200;
    timer->current = 0;
    timer->control = 7;
    while (ticks < 3) {}
#ifdef VENDOR
    enable_irq(6);
    NVIC_ISPR[0] = 1u << 6;
    SETTLE();
#endif
    REG(0xE000ED04) = 1u << 31; /* NMI */
    SETTLE();
    REG(0xE000ED04) = 1u << 28; /* PendSV */
    SETTLE();
    __asm volatile("udf #1" ::: "memory");
    __asm volatile("ldr %0, [%0]" : "+l"((uint32_t){0xF0000000})); /* a probe for memory that is not there */
    printf("svc %d\n", call_system(5, 2));
    printf("handlers %d %d %d %d %d %lx\n", ticks, external, nmis, aligned_calls, stepped_over, (unsigned long)exc_return | 0x10);
    return 0;
}
