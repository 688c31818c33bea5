/* rtos.c's "soak@N": N or more switches among tasks of three priorities, some of them short-lived. */
#pragma once
#ifdef __arm__
#define YIELD_INSTRUCTIONS "str r0, [r1]\n dsb\n isb"
#define YIELD_FIRST (1u << 28)
#define YIELD_SECOND ((word)&ICSR)
#else
#define YIELD_INSTRUCTIONS "ecall"
#define YIELD_FIRST 0
#define YIELD_SECOND 0
#endif
#include "soak.h"

enum { STEADY = 2, VISITORS = 3, URGENT = STEADY + VISITORS, SUPERVISOR, RUNNERS };
static struct runner runners[RUNNERS];

static void step(struct runner *me) {
#ifdef __riscv
    /* This port cannot nest traps. Instead the next tick comes early, somewhere in the coming work. */
    extern uint64_t ullNextTime;
    unsigned random = next_random(&me->random);
    if (random % 4 == 0) {
        taskENTER_CRITICAL();
        interrupt_after(1 + (random >> 2 & 7));
        ullNextTime = REG(COUNTER) + 200;
        taskEXIT_CRITICAL();
    }
#endif
    soak_step(me);
}

static void steady(void *me) { for (;;) step(me); }
static void urgent(void *me) { for (;;) { vTaskDelay(2); step(me); } }
static void brief(void *me) { step(me); step(me); vTaskDelete(NULL); }

static void soak(void) {
    unsigned wanted_switches = atoi(scenario_argument), switches = 0;
    struct runner *me = &runners[SUPERVISOR];
    TaskHandle_t visitors[VISITORS - 1] = {0};
    for (unsigned i = 0; i < RUNNERS; i++) runners[i] = (struct runner){.random = i, .floats = i & 1};
    /* They share the idle task's priority, so that it gets to free the tasks that deleted themselves. */
    for (unsigned i = 0; i < STEADY; i++) xTaskCreate(steady, "", 256, &runners[i], 0, NULL);
    xTaskCreate(urgent, "", 256, &runners[URGENT], 2, NULL);
    vTaskPrioritySet(NULL, 0);
    start_disturbing();
    for (unsigned round = 0; switches < wanted_switches; round++) {
        unsigned slot = round % VISITORS, words = 200 + next_random(&me->random) % 300;
        struct runner *visitor = &runners[STEADY + slot];
        if (slot == VISITORS - 1) {
            damage += xTaskCreate(brief, "", words, visitor, 1, NULL) != pdPASS;
        } else {
            if (visitors[slot]) vTaskDelete(visitors[slot]); /* wherever it happens to be */
            damage += xTaskCreate(steady, "", words, visitor, 0, &visitors[slot]) != pdPASS;
        }
        for (int i = 0; i < 8; i++) step(me);
        switches = 0;
        for (unsigned i = 0; i < RUNNERS; i++) switches += runners[i].switches;
    }
    vTaskPrioritySet(NULL, 3);
#ifdef __riscv
    disturbances = xTaskGetTickCount();
#endif
    print_verdict(wanted_switches);
}
