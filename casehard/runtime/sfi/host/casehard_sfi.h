/* The runtime that a host links with extensions that casehard has confined. The manual is docs/sfi-host.md. */
#ifndef CASEHARD_SFI_H
#define CASEHARD_SFI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CASEHARD_SFI_MAGIC 0x0164726865736163ull /* "casehrd", then the version */
#define CASEHARD_SFI_NONE UINT64_MAX
#define CASEHARD_SFI_WINDOW (1ull << 23)
#define CASEHARD_SFI_RED_ZONE (1ull << 20)
#define CASEHARD_SFI_TAGS 16

/* The table that casehard writes into each object, as laid out by casehard/runtime/sfi/table.py. */

enum casehard_sfi_action {
    CASEHARD_SFI_GRANT,
    CASEHARD_SFI_KEEP,
    CASEHARD_SFI_CHECK,
    CASEHARD_SFI_TAKE_BACK,
    CASEHARD_SFI_ALLOCATE,
    CASEHARD_SFI_FREE,
    CASEHARD_SFI_DEVICE,
    CASEHARD_SFI_CALLBACK,
};

struct casehard_sfi_span {
    uint64_t start, size;
};

struct casehard_sfi_field {
    uint64_t offset, unit, size_at, width;
    const struct casehard_sfi_shape *shape;
};

struct casehard_sfi_shape {
    uint64_t size, field_count;
    const struct casehard_sfi_field *fields;
};

struct casehard_sfi_rule {
    uint64_t position, action, unit, size_from, count_from, width, string;
    const struct casehard_sfi_shape *shape;
    uint64_t depth;
};

struct casehard_sfi_crossing {
    uint64_t code, wrapper, pointer;
    const char *name;
    const struct casehard_sfi_extension *extension;
    uint64_t stack_arguments, rule_count;
    const struct casehard_sfi_rule *rules;
};

struct casehard_sfi_extension {
    uint64_t magic, tag, stack_size;
    const char *name;
    uint64_t *canary;
    uint64_t span_count;
    const struct casehard_sfi_span *spans;
    uint64_t device_count;
    const struct casehard_sfi_span *devices;
    uint64_t entry_count;
    const struct casehard_sfi_crossing *entries;
    uint64_t import_count;
    const struct casehard_sfi_crossing *imports;
};

/* One for each thread, zeroed at first. TPIDRRO_EL0 holds the address of the running thread's. */
struct casehard_sfi_thread {
    struct casehard_sfi_frame *frame;
    uint64_t stacks[CASEHARD_SFI_TAGS];
};

enum casehard_sfi_error {
    CASEHARD_SFI_OK,
    CASEHARD_SFI_BAD_TABLE,
    CASEHARD_SFI_NO_MTE,
    CASEHARD_SFI_CHECKS_OFF,
    CASEHARD_SFI_BAD_TRANSLATION,
    CASEHARD_SFI_SHARED_STACK,
    CASEHARD_SFI_NO_THREAD_RECORD,
    CASEHARD_SFI_BAD_MEMORY,
    CASEHARD_SFI_TAG_IN_USE,
};

enum casehard_sfi_cause {
    /* From exceptions. */
    CASEHARD_SFI_TAG_FAULT,
    CASEHARD_SFI_MEMORY_FAULT,
    CASEHARD_SFI_OTHER_FAULT,
    CASEHARD_SFI_BAD_JUMP,
    CASEHARD_SFI_BAD_RETURN,
    CASEHARD_SFI_BAD_SP,
    CASEHARD_SFI_UNWRAPPED_CALL,
    CASEHARD_SFI_NO_RETURN,
    /* From the wrappers. */
    CASEHARD_SFI_NOT_STARTED,
    CASEHARD_SFI_NO_THREAD,
    CASEHARD_SFI_INTERRUPTED,
    CASEHARD_SFI_NO_STACK,
    CASEHARD_SFI_BAD_IMPORT,
    CASEHARD_SFI_FORGED_POINTER,
    CASEHARD_SFI_BAD_SIZE,
    CASEHARD_SFI_NOT_HELD,
    CASEHARD_SFI_HELD_BY_ANOTHER,
    CASEHARD_SFI_STEERED,
    CASEHARD_SFI_NOT_GRANTED,
    CASEHARD_SFI_TOO_MANY_GRANTS,
    CASEHARD_SFI_BAD_FREE,
    CASEHARD_SFI_BAD_ALLOCATOR,
    CASEHARD_SFI_BAD_DEVICE,
    CASEHARD_SFI_BAD_CALLBACK,
};

/* What the host calls. */

enum casehard_sfi_error casehard_sfi_start(const struct casehard_sfi_extension *extension);
/* Makes the running thread's stack now, which its first entry would do otherwise. */
bool casehard_sfi_prepare(const struct casehard_sfi_extension *extension);
/* Gives back a thread's stacks. It fails while the thread is inside an entry. */
bool casehard_sfi_release_thread(struct casehard_sfi_thread *thread);
/* Lends memory until it is taken back, as the action `keep` does. */
void casehard_sfi_keep(const struct casehard_sfi_extension *extension, void *start, size_t size);
/* Ends a grant. It fails if `root` is not the root of one. */
bool casehard_sfi_take_back(const struct casehard_sfi_extension *extension, const void *root);
/* Whether the extension may itself read and write all of a range. */
bool casehard_sfi_holds(const struct casehard_sfi_extension *extension, const void *start, size_t size);
/* Adds to the policy's `devices`. It fails if there is no room. */
bool casehard_sfi_add_device(const struct casehard_sfi_extension *extension, uintptr_t start, size_t size);
/* The wrapper to call in place of one of the extension's function pointers, or NULL if that is no entry. */
void *casehard_sfi_callback(const struct casehard_sfi_extension *extension, const void *pointer);
/* The extension of the running thread's innermost entry, or NULL. */
const struct casehard_sfi_extension *casehard_sfi_current(void);
enum casehard_sfi_cause casehard_sfi_cause_of(uint64_t esr);
const char *casehard_sfi_cause_text(enum casehard_sfi_cause cause);
const char *casehard_sfi_error_text(enum casehard_sfi_error error);

/* What the host defines. */

/* Maps `size` bytes alone in a window, and as many again CASEHARD_SFI_WINDOW higher. Returns the first, or NULL. */
void *casehard_sfi_host_map_stack(size_t size);
void casehard_sfi_host_unmap_stack(void *stack, size_t size);
/* The extension must not learn the host's own canary from this. */
uint64_t casehard_sfi_host_random(void);
/* `crossing` names the entry or the import, and is NULL outside any. */
__attribute__((noreturn)) void casehard_sfi_host_violation(
    enum casehard_sfi_cause cause, const struct casehard_sfi_extension *extension, const char *crossing, uint64_t value);

#ifdef __cplusplus
}
#endif
#endif
