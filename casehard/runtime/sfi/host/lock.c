/* One lock for all the tables. Interrupts wait, since a handler may enter an extension too. */
#include "tags.h"

static uint32_t taken;
static uint64_t holders_daif;

void casehard_sfi_lock(void) {
    uint64_t daif = READ_REGISTER("daif");
    __asm__ volatile("msr daifset, #3" ::: "memory");
    for (uint32_t was;;) {
        __asm__ volatile(MTE "swpa %w2, %w0, %1" : "=r"(was), "+Q"(taken) : "r"(1) : "memory");
        if (!was) break;
        while (__atomic_load_n(&taken, __ATOMIC_RELAXED)) __asm__ volatile("yield");
    }
    holders_daif = daif;
}

void casehard_sfi_unlock(void) {
    uint64_t daif = holders_daif;
    __atomic_store_n(&taken, 0, __ATOMIC_RELEASE);
    __asm__ volatile("msr daif, %0" : : "r"(daif) : "memory");
}
