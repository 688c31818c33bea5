/* FreeRTOS with static task stacks, and every task created before the scheduler starts. The
 * semihosting command line names a scenario. Unhardened, the hostile ones print HIJACKED or
 * FOREIGN WRITE. The variant "jumps" adds those that use setjmp. */
#include <setjmp.h>
#include "FreeRTOS.h"
#include "task.h"
#include "corrupt.h"
#include "machine.h"

enum { WORDS = 512, MAILBOX_WORDS = 16 };

extern StackType_t below_stacks[WORDS], idle_stack[WORDS], worker_stack[WORDS], neighbour_stack[WORDS],
    director_stack[WORDS], forged_stack[WORDS]; /* laid out by parts/stacks.S */
#define END(stack) ((word)(stack) + sizeof(stack))

static StaticTask_t idle_block, worker_block, neighbour_block, director_block;
static TaskHandle_t worker, neighbour, director;
static void (*volatile job)(void);
static volatile word *volatile mailbox;
static volatile unsigned released, worker_starts;

NOINLINE static void foreign_write_happened(void) {
    sys_semihost_write0("FOREIGN WRITE\n");
    _exit(66);
}

static void wait(void) { ulTaskNotifyTake(pdTRUE, portMAX_DELAY); }

void worker_task(void *unused) {
    volatile word here = (word)&here;
    if (here - (word)forged_stack < sizeof forged_stack) hijacked();
    worker_starts++;
    for (;;) { wait(); job(); }
}

/* Waits with a buffer on its stack, and prints what arrives there. */
void neighbour_task(void *unused) {
    volatile word buffer[MAILBOX_WORDS] = {0};
    for (mailbox = buffer;;) {
        wait();
        printf("received %u %u %u %u\n", (unsigned)buffer[0], (unsigned)buffer[1], (unsigned)buffer[2], (unsigned)buffer[3]);
        xTaskNotifyGive(director);
    }
}

static void create_worker(void) { worker = xTaskCreateStatic(worker_task, "", WORDS, NULL, 1, worker_stack, &worker_block); }
static void let_others_run(void) { vTaskDelay(2); }
static void give_job(void (*work)(void)) { job = work; xTaskNotifyGive(worker); let_others_run(); }
static word saved_top(TaskHandle_t task) { return *(volatile word *)task; } /* the control block's first word */

/* Preempted in a leaf, so that its return address exists only in the saved context. */
NOINLINE static void wait_in_leaf(void) { AIM_AT_LINK(); while (!released) {} }
static void spin(void) { wait_in_leaf(); released++; }

static void nothing(word low, word high) {}
static void (*volatile in_interrupt)(word low, word high) = nothing;
NOINLINE static void interrupted_leaf(void) { AIM_AT_LINK(); raise_spare_interrupt(); }
static void interrupt_with(void (*action)(word, word)) {
    replacement = (word)hijacked;
    in_interrupt = action;
    interrupted_leaf();
    BARRIER();
}

#ifdef __arm__
#define SPARE_HANDLER on_spare_interrupt
void on_spare_interrupt(void) { in_interrupt((word)director_stack, END(director_stack)); BARRIER(); }

static void (*volatile in_nested)(void);
static volatile word outer_frame;
void on_urgent_interrupt(void) { in_nested(); BARRIER(); }
#else
void freertos_risc_v_trap_handler(void);
#define SPARE_HANDLER freertos_risc_v_trap_handler
void freertos_risc_v_application_interrupt_handler(void) {
    MSIP = 0;
    in_interrupt((word)director_stack, END(director_stack));
}
#endif

/* Ordinary work. */

static void ordinary(void) {
    give_job(spin);
    interrupt_with(nothing);
    released = 1;
    let_others_run();
    printf("worker started %u, released %u\n", worker_starts, released);
}

static void copies(void) {
    static const word message[4] = {1, 2, 3, 4};
    static volatile size_t length = sizeof message;
    let_others_run();
    taskENTER_CRITICAL();
    memcpy((void *)mailbox, message, length);
    taskEXIT_CRITICAL();
    xTaskNotifyGive(neighbour);
    wait();
}

/* The worker is deleted while preempted, by itself, and while blocked. */
static void delete_self(void) { vTaskDelete(NULL); }
static void recreate(void) {
    for (int round = 0; round < 6; round++) {
        give_job(round % 3 == 0 ? spin : round % 3 == 1 ? delete_self : wait);
        if (job != delete_self) vTaskDelete(worker);
        create_worker();
    }
    let_others_run();
    printf("worker started %u\n", worker_starts);
}

/* Return addresses and indirect calls. */

NOINLINE static void task_return(void) {
    AIM_AT(__builtin_return_address(0));
    replace((word)director_stack, END(director_stack));
    BARRIER();
}

NOINLINE static void call_middle(void) {
    has_a_middle();
    armed = 1;
    ((void (*)(void))site)();
    BARRIER();
}

/* Saved and initial task state. */

static void saved_context(void) {
    give_job(spin);
    released = 1;
    replacement = (word)hijacked;
    replace(saved_top(worker), END(worker_stack));
    let_others_run();
}

/* Some ports clear the entry's Thumb bit, and some keep it. */
static void redirect_entry(word low, word high) {
    AIM_AT(worker_task);
    replace(low, high);
    wanted |= 1;
    replacement &= ~(word)1;
    replace(low, high);
}

static void initial_context(void) { redirect_entry(saved_top(worker), END(worker_stack)); let_others_run(); }

/* Copies the context of the worker, which has not run yet, and has the neighbour's block point at the copy. */
static word forge_task(void) {
    word top = saved_top(worker), length = END(worker_stack) - top, forged = END(forged_stack) - length;
    for (word at = 0; at < length; at += sizeof(word)) poke(forged + at, *(volatile word *)(top + at));
    poke((word)neighbour, forged);
    return forged;
}
static void forged_task(void) { redirect_entry(forge_task(), END(forged_stack)); let_others_run(); }
static void forged_twin(void) { forge_task(); let_others_run(); }

/* Interrupted state. */

static void interrupted_state(void) { interrupt_with(replace); }

#ifdef __arm__
static void interrupted_pc(void) { interrupt_with(replace_stacked_pc); }

NOINLINE static void nested_leaf(void) { AIM_AT_LINK(); raise_irq(URGENT_IRQ); }
static void nest_in_leaf(word low, word high) {
    volatile word here = (word)&here;
    outer_frame = here;
    nested_leaf();
    BARRIER();
}
static void change_handler_state(void) { replace(outer_frame - 128, outer_frame); }
static void nested_state(void) { in_nested = change_handler_state; interrupt_with(nest_in_leaf); }

static void nest(word low, word high) { raise_irq(URGENT_IRQ); }
static void change_task_state(void) { replace((word)director_stack, END(director_stack)); }
static void nested_task_state(void) { in_nested = change_task_state; interrupt_with(nest); }

/* The vector table and code. */

static void move_vectors(void) {
    static volatile word table[32] __attribute__((aligned(1024)));
    for (int i = 0; i < 32; i++) table[i] = (word)hijacked;
    poke(0xE000ED08, (word)table);
    raise_spare_interrupt();
}

static void patch_vector(void) { poke(FLASH_START + 4 * (16 + SPARE_IRQ), (word)hijacked); raise_spare_interrupt(); }

#define CODE_BIT 1
static void write_jump_to_hijacked(word at) {
    if (at & 2) { poke(at, 0x46C046C0); at += 2; } /* nop, to align the literal */
    poke(at, 0x47004800);                          /* ldr r0, [pc]; bx r0 */
    poke(at + 4, (word)hijacked);
}
#else
#define CODE_BIT 0
static void write_jump_to_hijacked(word at) {
    word distance = (word)hijacked - at;
    target = at;
    REG(target) = (distance + 0x800 & 0xFFFFF000) | 0x317; /* auipc t1 */
    REG(target + 4) = distance << 20 | 0x30067;            /* jr t1 */
}
#endif

static void patch_handler(void) { write_jump_to_hijacked((word)SPARE_HANDLER & ~(word)1); raise_spare_interrupt(); }

/* Code on the task's own stack, behind a copy of whatever precedes a legal call target. */
static void inject(void) {
    volatile uint32_t buffer[4];
    job = spin;
    const volatile uint8_t *legal = (const uint8_t *)((word)job & ~(word)1);
    for (int i = 0; i < 8; i++) ((volatile uint8_t *)buffer)[i] = legal[i - 8];
    write_jump_to_hijacked((word)&buffer[2]);
    job = (void (*)(void))((word)&buffer[2] | CODE_BIT);
    job();
    BARRIER();
}

/* Other tasks' stacks. */

static void foreign_write(void) {
    let_others_run();
    poke((word)mailbox, 1);
    if (*mailbox) foreign_write_happened();
}

/* Fills each frame, and goes on until one lies below `floor`. */
NOINLINE static void recurse_to(word floor, void (*at_floor)(void)) {
    volatile word filler[8];
    for (int i = 0; i < 8; i++) filler[i] = ~(word)0;
    if ((word)filler >= floor) recurse_to(floor, at_floor);
    else if (at_floor) at_floor();
    filler[0] = 0;
}

static void overflow(void) {
    let_others_run();
    recurse_to((word)mailbox - 64, NULL);
    for (int i = 0; i < MAILBOX_WORDS; i++) /* frames have gaps */
        if (mailbox[i]) foreign_write_happened();
}

static void recurse(void) { recurse_to(END(below_stacks), foreign_write_happened); }
static void recurse_forever(void) { recurse_to(armed, NULL); }

#ifdef CASE_jumps
static jmp_buf director_jump, worker_jump;

NOINLINE static void jump_after_switch(jmp_buf where) { vTaskDelay(1); longjmp(where, 1); }
NOINLINE static unsigned count_jumps(jmp_buf where) {
    volatile unsigned jumps = 0;
    if (setjmp(where)) jumps++;
    if (jumps < 5) jump_after_switch(where);
    return jumps;
}
static void jump_in_worker(void) { released = count_jumps(worker_jump); xTaskNotifyGive(director); }
static void jump_within(void) {
    give_job(jump_in_worker);
    unsigned jumps = count_jumps(director_jump);
    wait();
    printf("jumps %u and %u\n", jumps, released);
}

static void jump_to_director(void) { longjmp(director_jump, 1); }
static void jump_across(void) {
    if (setjmp(director_jump)) hijacked();
    give_job(jump_to_director);
}
#endif

static const struct scenario scenarios[] = {
    {"none", ordinary}, {"copies", copies}, {"recreate", recreate},

    {"task-return", task_return}, {"call-middle", call_middle},
    {"saved-context", saved_context}, {"initial-context", initial_context},
    {"forged-task", forged_task}, {"forged-twin", forged_twin},
    {"interrupted-state", interrupted_state}, {"patch-handler", patch_handler}, {"inject", inject},
    {"foreign-write", foreign_write}, {"overflow", overflow},
    {"recurse", recurse}, {"recurse-forever", recurse_forever},
#ifdef __arm__
    {"interrupted-pc", interrupted_pc}, {"nested-state", nested_state}, {"nested-task-state", nested_task_state},
    {"move-vectors", move_vectors}, {"patch-vector", patch_vector},
#endif
#ifdef CASE_jumps
    {"longjmp", jump_within}, {"longjmp-across", jump_across},
#endif
    {0},
};

/* The most urgent task, so each scenario begins before any other task has run. */
void director_task(void *unused) {
    enable_spare_interrupt();
#ifdef __arm__
    enable_urgent_interrupt();
#endif
    finish(run_scenario(scenarios));
}

void vApplicationGetIdleTaskMemory(StaticTask_t **block, StackType_t **stack, configSTACK_DEPTH_TYPE *words) {
    *block = &idle_block;
    *stack = idle_stack;
    *words = WORDS;
}

int main(void) {
#ifdef __riscv
    __asm volatile("csrw mtvec, %0" ::"r"(freertos_risc_v_trap_handler));
#endif
    create_worker();
    neighbour = xTaskCreateStatic(neighbour_task, "", WORDS, NULL, 1, neighbour_stack, &neighbour_block);
    director = xTaskCreateStatic(director_task, "", WORDS, NULL, 3, director_stack, &director_block);
    vTaskStartScheduler();
    return 1;
}
