/* A task that is an interrupt handler, with memory of its own and one service. */
#define ON_INTERRUPT on_interrupt
#include "board.h"

__attribute__((aligned(32))) unsigned readings[8];

void on_interrupt(void) {
    for (unsigned at = 0; at < 8; at++) ((volatile unsigned *)readings)[at] = at * at;
    say("measured ");
}

int main(void) {
    raise_interrupt();
    say_hex(readings[7], 2), say("\n");
    return 0;
}
