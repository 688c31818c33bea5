/* Measures what the reports assume of a board. The argument is the address of a word of RAM to try, in hexadecimal. */
#include <semihost.h>
#include <stdio.h>
#include <stdlib.h>
#include "board.h"

typedef uintptr_t word;
enum { STEP = 0x10000, IN_FLASH = 0x5EEDF1A5, IN_RAM = 0x5EED0A11 };

static const uint32_t flash_marker = IN_FLASH;
static volatile uint32_t ram_marker;

/* A fault steps over the access, which has four bytes. */
#ifdef __arm__
#define LOAD "ldr.w %0, [%1]"
#define STORE "str.w %0, [%1]"
__attribute__((naked)) void step_over(void) { __asm("ldr r0, [sp, #24]; adds r0, #4; str r0, [sp, #24]; bx lr"); }

/* The vendor-style board's start-up code names its handlers otherwise, so the probe brings a table of its own. */
static void catch_faults(void) {
    static void (*volatile table[16])(void) __attribute__((aligned(1024)));
    table[3] = step_over;
    REG(0xE000ED08) = (word)table;
}

static void print_core(void) {
    unsigned interrupts = 0;
    for (word at = 0xE000E100; at < 0xE000E140; at += 4) {
        __asm volatile("cpsid i");
        REG(at) = ~0u;
        interrupts += __builtin_popcount(REG(at));
        REG(at + 0x80) = ~0u;
        __asm volatile("cpsie i");
    }
    REG(0xE000E400) = 0xFF;
    printf("interrupts %x\nlevels %x\n", interrupts, 1u << __builtin_popcount(REG(0xE000E400)));
    printf("regions %x\n", (unsigned)REG(0xE000ED90) >> 8 & 0xFF);
}
#else
#define LOAD ".option push; .option norvc; lw %0, (%1); .option pop"
#define STORE ".option push; .option norvc; sw %0, (%1); .option pop"
__attribute__((interrupt("machine"), aligned(4))) static void step_over(void) {
    word pc;
    __asm volatile("csrr %0, mepc; addi %0, %0, 4; csrw mepc, %0" : "=&r"(pc));
}

static void catch_faults(void) { __asm volatile("csrw mtvec, %0" ::"r"(step_over)); }

static void print_core(void) {
    word entries = 0, found;
    __asm volatile(".set csr, 0x3b0; .rept 64; li %1, 0; csrwi csr, 16; csrr %1, csr; snez %1, %1; add %0, %0, %1;"
                   ".set csr, csr + 1; .endr" : "+r"(entries), "=&r"(found));
    printf("regions %x\n", (unsigned)entries);
}
#endif

static uint32_t load(word address) {
    uint32_t value = 0;
    __asm volatile(LOAD : "+r"(value) : "r"(address) : "memory");
    return value;
}

static int takes_stores(word address) {
    uint32_t other = ~load(address);
    __asm volatile(STORE ::"r"(other), "r"(address) : "memory");
    return load(address) == other;
}

/* Prints the marker's own address, and then each address below 4 GB that shows it. */
static void search(const char *name, word home, uint32_t marker) {
    printf("%s %x", name, (unsigned)home);
    for (uint32_t block = 0; block < STEP; block++)
        if (load(block * STEP + home % STEP) == marker) printf(" %x", (unsigned)(block * STEP + home % STEP));
    puts("");
}

int main(void) {
    char argument[32];
    sys_semihost_get_cmdline(argument, sizeof argument);
    catch_faults();
    print_core();
    ram_marker = IN_RAM;
    search("ram", (word)&ram_marker, IN_RAM);
    search("flash", (word)&flash_marker, IN_FLASH);
    printf("writable %x %x\n", takes_stores(strtoul(argument, 0, 16)), takes_stores((word)&flash_marker));
    return 0;
}
