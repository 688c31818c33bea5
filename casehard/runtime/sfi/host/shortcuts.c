/* Imports with the rules of memcpy, memset, malloc, realloc, free or a device's accessor.
 *
 * Each stands in for the host's function and does what imports.c would, without reading the rules at every call. */
#include "windows.h"
#include "heap.h"

#define REST uint64_t x3, uint64_t x4, uint64_t x5, uint64_t x6, uint64_t x7
#define ARGUMENTS uint64_t x0, uint64_t x1, uint64_t x2, REST
#define CALL_HOST(frame, x0, x1) ((function_t *)(frame)->import->code)(x0, x1, x2, x3, x4, x5, x6, x7)
typedef uint64_t function_t(ARGUMENTS);

struct shortcut casehard_sfi_shortcuts[CASEHARD_SFI_TAGS][MOST_SHORTCUTS];

/* A range of up to 16 bytes touches two granules at most. False means only that the rules must decide. */
INLINE bool plainly_holds(const frame_t *frame, uint64_t pointer, uint64_t size) {
    if (UNLIKELY(!pointer || is_forged(pointer, frame->tag))) return false;
    if (size - 1 >= GRANULE) return holds(pointer, size, frame->tag);
    return top_at(pointer) == frame->x16 && top_at(pointer + size - 1) == frame->x16;
}

__attribute__((noinline, cold)) static uint64_t by_the_rules(ARGUMENTS) {
    frame_t *frame = this_thread()->frame;
    uint64_t *values = frame->import_values;
    values[0] = x0, values[1] = x1, values[2] = x2;
    casehard_sfi_before_import(frame, frame->import, 0);
    return CALL_HOST(frame, x0, x1);
}

static uint64_t check_one(ARGUMENTS) {
    const frame_t *frame = this_thread()->frame;
    return plainly_holds(frame, x0, x2) ? CALL_HOST(frame, x0, x1) : by_the_rules(x0, x1, x2, x3, x4, x5, x6, x7);
}

static uint64_t check_two(ARGUMENTS) {
    const frame_t *frame = this_thread()->frame;
    if (plainly_holds(frame, x0, x2) && plainly_holds(frame, x1, x2)) return CALL_HOST(frame, x0, x1);
    return by_the_rules(x0, x1, x2, x3, x4, x5, x6, x7);
}

static uint64_t access_device(ARGUMENTS) {
    const frame_t *frame = this_thread()->frame;
    if (is_device(frame->tag, x0, frame->import->rules->unit)) return CALL_HOST(frame, x0, x1);
    return by_the_rules(x0, x1, x2, x3, x4, x5, x6, x7);
}

static uint64_t release(ARGUMENTS) {
    const frame_t *frame = this_thread()->frame;
    if (x0) release_block(frame->tag, x0), x0 -= GRANULE;
    return CALL_HOST(frame, x0, x1);
}

static uint64_t allocate(ARGUMENTS) {
    const frame_t *frame = this_thread()->frame;
    if (UNLIKELY(x0 / LOWEST_ADDRESS)) return 0;
    uint64_t size = round_up(x0), block = CALL_HOST(frame, size + GRANULE, x1);
    return block ? adopt_block(frame->tag, block, size, 0) : 0;
}

__attribute__((noinline)) static uint64_t resize(ARGUMENTS) {
    const frame_t *frame = this_thread()->frame;
    uint64_t size = round_up(x1), old_size = release_block(frame->tag, x0);
    uint64_t block = UNLIKELY(x1 / LOWEST_ADDRESS) ? 0 : CALL_HOST(frame, x0 - GRANULE, size + GRANULE);
    return adopt_resized(frame->tag, block, size, x0 - GRANULE, old_size);
}

static uint64_t reallocate(ARGUMENTS) {
    if (x0) return resize(x0, x1, x2, x3, x4, x5, x6, x7);
    const frame_t *frame = this_thread()->frame;
    if (UNLIKELY(x1 / LOWEST_ADDRESS)) return 0;
    uint64_t size = round_up(x1), block = CALL_HOST(frame, 0, size + GRANULE);
    return block ? adopt_block(frame->tag, block, size, 0) : 0;
}

static bool is(const rule_t *rule, uint64_t position, uint64_t action, uint64_t size_from) {
    bool counts_bytes = rule->unit == 1 && rule->width == 8;
    return rule->position == position && rule->action == action && rule->size_from == size_from &&
           rule->count_from == CASEHARD_SFI_NONE && (size_from == CASEHARD_SFI_NONE || counts_bytes);
}

static function_t *shortcut_for(const crossing_t *import) {
    const rule_t *rules = import->rules;
    if (import->stack_arguments || import->rule_count > 2) return NULL;
    if (!import->rule_count) return (function_t *)import->code;
    bool checks = is(rules, 0, CASEHARD_SFI_CHECK, 2), frees = is(rules, 0, CASEHARD_SFI_FREE, CASEHARD_SFI_NONE);
    if (import->rule_count == 2) {
        if (checks && is(rules + 1, 1, CASEHARD_SFI_CHECK, 2)) return check_two;
        return frees && is(rules + 1, RESULT, CASEHARD_SFI_ALLOCATE, 1) ? reallocate : NULL;
    }
    if (checks) return check_one;
    if (frees) return release;
    if (is(rules, 0, CASEHARD_SFI_DEVICE, CASEHARD_SFI_NONE)) return access_device;
    return is(rules, RESULT, CASEHARD_SFI_ALLOCATE, 0) ? allocate : NULL;
}

void casehard_sfi_choose_shortcuts(const extension_t *extension) {
    for (uint64_t number = 0; number < smaller(extension->import_count, MOST_SHORTCUTS); number++) {
        const crossing_t *import = &extension->imports[number];
        casehard_sfi_shortcuts[extension->tag][number] = (struct shortcut){(uintptr_t)shortcut_for(import), import};
    }
}
