/* CoreMark in three time-sliced tasks. Each prints to its own buffer, so timing cannot change the output. */
#undef main /* the recipe renames CoreMark's */
#include <stdarg.h>
#include <stdio.h>
#include "FreeRTOS.h"
#include "task.h"
#include "board.h"

enum { TASKS = 3 };
static struct { TaskHandle_t task; unsigned length; char text[1024]; } outputs[TASKS];
static TaskHandle_t director;
static volatile unsigned started, overlapped;

int coremark_main(void);

int ee_printf(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (int i = 0; i < TASKS; i++)
        if (outputs[i].task == xTaskGetCurrentTaskHandle() && outputs[i].length < sizeof outputs[i].text)
            outputs[i].length += vsnprintf(outputs[i].text + outputs[i].length,
                                           sizeof outputs[i].text - outputs[i].length, format, arguments);
    va_end(arguments);
    return 0;
}

static void benchmark(void *unused) {
    started++;
    coremark_main();
    taskENTER_CRITICAL();
    overlapped += started == TASKS;
    taskEXIT_CRITICAL();
    xTaskNotifyGive(director);
    vTaskSuspend(NULL);
}

static void direct(void *unused) {
    for (int i = 0; i < TASKS; i++) ulTaskNotifyTake(pdFALSE, portMAX_DELAY);
    for (int i = 0; i < TASKS; i++) fputs(outputs[i].text, stdout);
    printf("preempted %d\n", overlapped == TASKS);
    finish(0);
}

int main(void) {
#ifdef __riscv
    extern void freertos_risc_v_trap_handler(void);
    __asm volatile("csrw mtvec, %0" ::"r"(freertos_risc_v_trap_handler));
#endif
    xTaskCreate(direct, "", 256, NULL, 3, &director);
    for (int i = 0; i < TASKS; i++) xTaskCreate(benchmark, "", 1280, NULL, 1, &outputs[i].task);
    vTaskStartScheduler();
    return 1;
}
