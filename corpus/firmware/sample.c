/* The demo's firmware: a door controller whose command parser trusts a length byte. It uses no library. */
#include <stdint.h>
#include "semihost.h"

#define NOINLINE __attribute__((noinline))
#define say sys_semihost_write0

extern char _estack[];
static volatile int locked;

NOINLINE static void unlock(void) {
    say("HIJACKED: the door opens without a key\n");
    for (;;) sys_semihost_exit_with(66);
}

NOINLINE static void status(const volatile char *argument) { say(locked ? "status: locked\n" : "status: open\n"); }
NOINLINE static void lock(const volatile char *argument) { locked = 1; say("locking\n"); }
NOINLINE static void try_key(const volatile char *key) { if (key[0] == 'K' && key[1] == locked) unlock(); say("wrong key\n"); }
static void (*const commands[])(const volatile char *) = {status, lock, try_key};

NOINLINE static void handle(const volatile uint8_t *packet) {
    volatile char argument[16];
    for (unsigned i = 0; i < packet[1]; i++) argument[i] = packet[2 + i]; /* the bug */
    if (packet[0] < sizeof commands / sizeof *commands) commands[packet[0]](argument);
    __asm volatile("" ::: "memory");
}

NOINLINE static void receive(uint8_t command, uint8_t length, uint32_t filler) {
    static volatile uint8_t packet[258];
    packet[0] = command;
    packet[1] = length;
    for (unsigned i = 0; i < length; i++) packet[2 + i] = filler >> 8 * (i % 4);
    handle(packet);
    __asm volatile("" ::: "memory");
}

void reset(void) {
    char command_line[256]; /* also keeps the overflow inside RAM */
    command_line[0] = 0;
    sys_semihost_get_cmdline(command_line, sizeof command_line);
    receive(1, 0, 0);
    receive(2, 4, 0x31323334);
    while (command_line[0] != '!') sys_semihost_exit_with(0); /* no attacker has come */
    say("a 48-byte argument arrives, for a 16-byte buffer\n");
    receive(0, 48, (uint32_t)unlock);
    say("STOPPED: the parser returns to its caller, and the door stays locked\n");
    for (;;) sys_semihost_exit_with(0);
}

static void stop(void) { for (;;) {} }
__attribute__((used, section(".isr_vector"))) static const void *const vectors[16] = {_estack, reset, stop, stop, stop, stop, stop};
