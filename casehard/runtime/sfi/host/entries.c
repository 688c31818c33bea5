/* The host calls the extension. */
#include "tags.h"

enum { NESTING_GAP = 64 }; /* confined code may keep something just below sp */

/* Below the extension's innermost call on this thread, if there is one. */
static uint64_t first_sp(const frame_t *frame) {
    uint64_t top = frame->stack + GRANULE * frame->stack_granules, sp = top;
    for (const frame_t *outer = frame->outer; outer; outer = outer->outer)
        if (outer->tag == frame->tag) {
            sp = outer->extension_sp - NESTING_GAP;
            break;
        }
    sp = round_down(sp - frame->entry->stack_arguments);
    if (sp < frame->stack || sp > top) casehard_sfi_violate(CASEHARD_SFI_NO_STACK, sp);
    return sp;
}

/* Completes the frame, and returns the extension's sp. */
uint64_t casehard_sfi_open_entry(frame_t *frame) {
    const crossing_t *entry = frame->entry;
    const extension_t *extension = entry->extension;
    thread_t *thread = this_thread();
    if (!is_started(extension)) casehard_sfi_host_violation(CASEHARD_SFI_NOT_STARTED, extension, entry->name, 0);
    if (!thread) casehard_sfi_host_violation(CASEHARD_SFI_NO_THREAD, extension, entry->name, 0);
    if (thread->frame && !thread->frame->extension_sp)
        casehard_sfi_host_violation(CASEHARD_SFI_INTERRUPTED, extension, entry->name, 0);
    uint64_t tag = extension->tag, stack = thread->stacks[tag];
    if (UNLIKELY(!stack) && !(stack = casehard_sfi_make_stack(thread, extension)))
        casehard_sfi_host_violation(CASEHARD_SFI_NO_STACK, extension, entry->name, 0);

    frame->extension_sp = frame->has_grants = 0;
    frame->shortcut_count = smaller(extension->import_count, MOST_SHORTCUTS), frame->shortcuts = casehard_sfi_shortcuts[tag];
    frame->stack = with_tag(stack, tag), frame->stack_granules = (extension->stack_size - STACK_MARGIN) / GRANULE;
    frame->tag = tag, frame->x16 = with_tag(0, tag), frame->x17 = CASEHARD_SFI_WINDOW - with_tag(0, tag);
    frame->outer = thread->frame;
    __atomic_signal_fence(__ATOMIC_RELEASE);
    thread->frame = frame;

    uint64_t sp = first_sp(frame);
    copy_words((void *)sp, frame + 1, entry->stack_arguments);
    bool has_x8 = false;
    for (const rule_t *rule = entry->rules; rule < entry->rules + entry->rule_count && rule->position != RESULT; rule++) {
        has_x8 = rule->position == INDIRECT_RESULT;
        casehard_sfi_apply(frame, rule, frame->entry_values);
    }
    if (!has_x8) frame->entry_values[INDIRECT_RESULT] = 0;
    return sp;
}

void casehard_sfi_close_entry(frame_t *frame) {
    const crossing_t *entry = frame->entry;
    if (entry->rule_count && entry->rules[entry->rule_count - 1].position == RESULT)
        casehard_sfi_apply(frame, &entry->rules[entry->rule_count - 1], frame->entry_values);
    if (frame->has_grants) casehard_sfi_end_grants_of(frame);
    this_thread()->frame = frame->outer;
}

void *casehard_sfi_callback(const extension_t *extension, const void *pointer) {
    for (uint64_t number = 0; pointer && number < extension->entry_count; number++)
        if (extension->entries[number].pointer == (uintptr_t)pointer) return (void *)extension->entries[number].wrapper;
    return NULL;
}
