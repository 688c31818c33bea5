/* What the C files and the assembly agree on. */
#pragma once

#define STACK_SIZE 3072 /* at the start of the monitor's RAM; the build checks that it is enough */

#if __riscv_xlen == 64
#define WORD 8
#define LOAD ld
#define STORE sd
#else
#define WORD 4
#define LOAD lw
#define STORE sw
#endif

#define PARTY_MONITOR (32 * WORD)
#define STATE_ROOM 1024
#define PARTY_ROOM (1280 + 64 * WORD)
