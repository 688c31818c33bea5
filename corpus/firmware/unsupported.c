/* One thing each that casehard must refuse by name, chosen with -DCASE_name. */
#include "board.h"

static volatile uint32_t value = 3;

#if defined CASE_ram_function
__attribute__((section(".RamFunc"), noinline)) void in_ram(void) { value++; }
int main(void) { in_ram(); return 0; }
#elif defined CASE_other_vectors
int main(void) { REG(0xE000ED08) = FLASH_START + 0x80000; return 0; }
#elif defined CASE_rom_call
int main(void) { ((void (*)(int))0x1FFF1FF1)(value); return 0; }
#elif defined CASE_rom_table
int main(void) { (*(void (***)(int))0x01000010)[2](value); return 0; }
#elif defined CASE_own_mpu
int main(void) { REG(0xE000ED94) = value; return 0; }
#elif defined CASE_checksum
int main(void) {
    for (uint32_t at = FLASH_START; at < FLASH_START + 1024; at += 4) value += REG(at);
    return 0;
}
#elif defined CASE_flash_write
int main(void) { REG(FLASH_START + 0x100) = value; return 0; }
#elif defined CASE_unknown_memory
int main(void) { REG(0x30000000) = value; return 0; }
#elif defined CASE_process_stack
int main(void) { __asm volatile("msr psp, %0" ::"r"(value)); return 0; }
#elif defined CASE_unprivileged
int main(void) { __asm volatile("msr control, %0" ::"r"(1)); return 0; }
#elif defined CASE_label_distances
int main(void) {
    static const int distances[] = {&&first - &&first, &&second - &&first};
    goto *(&&first + distances[value & 1]);
first: value++;
second: return value;
}
#elif defined CASE_passed_register
__attribute__((noipa)) void set_bits(volatile uint32_t *word, uint32_t bits) { *word |= bits; }
int main(void) { set_bits(&REG(0xE000ED14), 16); return 0; }
#elif defined CASE_flash_unlock
int main(void) { REG(0x40023C04) = 0x45670123; REG(0x40023C04) = 0xCDEF89AB; return 0; }
#elif defined CASE_coprocessor
int main(void) { __asm volatile("mcr p0, 0, %0, c0, c0, 0" ::"r"(value)); return 0; }
#endif
