/* What the runtime's own files share. crossing.S reads the first part too. */
#ifndef CASEHARD_SFI_INTERNAL_H
#define CASEHARD_SFI_INTERNAL_H

#define FRAME_EXTENSION_SP 0
#define FRAME_IMPORT 16
#define FRAME_HOST_X18 24
#define FRAME_SHORTCUT_COUNT 32
#define FRAME_X16 64
#define FRAME_ENTRY 80
#define FRAME_ENTRY_VALUES 96
#define FRAME_IMPORT_VALUES 192
#define FRAME_HOST_REGISTERS 288
#define FRAME_RESULT_RULE 488
#define FRAME_SIZE 496
#define CROSSING_STACK_ARGUMENTS 40

#ifndef __ASSEMBLER__
#include "casehard_sfi.h"

#ifdef __ARM_NEON
#error "compile the runtime with -mgeneral-regs-only: arguments and results wait in the vector registers while it runs"
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

typedef struct casehard_sfi_extension extension_t;
typedef struct casehard_sfi_crossing crossing_t;
typedef struct casehard_sfi_rule rule_t;
typedef struct casehard_sfi_shape shape_t;
typedef struct casehard_sfi_field field_t;
typedef struct casehard_sfi_thread thread_t;
typedef struct casehard_sfi_frame frame_t;
typedef enum casehard_sfi_cause cause_t;

enum { INDIRECT_RESULT = 8, RESULT = 9, VALUES = 12, MOST_FIELDS = 8, MOST_STACK_ARGUMENTS = 256 };
enum { STACK_MARGIN = MOST_STACK_ARGUMENTS + 16 }; /* above sp, so that any stack arguments can be read */
enum { GRANULE = 16, PAGE = 4096, HOST_TAG = 0, HEADER_TAG = 15 };
#define LOWEST_ADDRESS (1ull << 40)
#define ADDRESS_LIMIT (1ull << 46)

/* One call of an entry. It lies on the host's stack, and imports run just below it. */
struct casehard_sfi_frame {
    uint64_t extension_sp, extension_x30; /* the first is 0 unless an import is running */
    const crossing_t *import;
    uint64_t host_x18;
    uint64_t shortcut_count;
    const struct shortcut *shortcuts;
    uint64_t stack, stack_granules; /* sp may be from this tagged address to so many granules higher */
    uint64_t x16, x17;
    const crossing_t *entry;
    frame_t *outer;
    uint64_t entry_values[VALUES], import_values[VALUES]; /* x0 to x8, then x0 and x1 as results */
    uint64_t host_registers[20];                          /* x19 to x30, d8 to d15 */
    uint64_t tag;
    uint64_t has_grants;
    uint64_t old_block, old_size, new_size; /* of an allocator that is running */
    const rule_t *result_rule;              /* of the import that is running, or NULL */
};

#define AT(type, member, offset) _Static_assert(offsetof(type, member) == (offset), #member)
AT(frame_t, extension_sp, FRAME_EXTENSION_SP);
AT(frame_t, import, FRAME_IMPORT);
AT(frame_t, host_x18, FRAME_HOST_X18);
AT(frame_t, shortcut_count, FRAME_SHORTCUT_COUNT);
AT(frame_t, x16, FRAME_X16);
AT(frame_t, entry, FRAME_ENTRY);
AT(frame_t, entry_values, FRAME_ENTRY_VALUES);
AT(frame_t, import_values, FRAME_IMPORT_VALUES);
AT(frame_t, host_registers, FRAME_HOST_REGISTERS);
AT(frame_t, result_rule, FRAME_RESULT_RULE);
AT(crossing_t, stack_arguments, CROSSING_STACK_ARGUMENTS);
_Static_assert(sizeof(frame_t) == FRAME_SIZE, "size");

#define READ_REGISTER(name) ({ uint64_t value_; __asm__ volatile("mrs %0, " name : "=r"(value_)); value_; })

INLINE thread_t *this_thread(void) { return (thread_t *)READ_REGISTER("tpidrro_el0"); }
INLINE uint64_t address_of(uint64_t pointer) { return pointer & ((1ull << 48) - 1); }
INLINE uint64_t round_down(uint64_t number) { return number & -(uint64_t)GRANULE; }
INLINE uint64_t round_up(uint64_t number) { return round_down(number + GRANULE - 1); }
INLINE uint64_t smaller(uint64_t one, uint64_t other) { return one < other ? one : other; }

/* An object of the host may be of any type. */
typedef uint64_t __attribute__((may_alias)) word_t;

/* The host's memcpy may use the vector registers, and volatile keeps the compiler from calling it. */
INLINE void copy_words(void *to, const void *from, uint64_t size) {
    for (uint64_t at = 0; at < size / 8; at++) ((volatile word_t *)to)[at] = ((const word_t *)from)[at];
}

#pragma GCC visibility push(hidden)

/* start.c */
extern const extension_t *casehard_sfi_started[CASEHARD_SFI_TAGS];
bool casehard_sfi_is_tagged_memory(uint64_t start, uint64_t size);
bool casehard_sfi_is_mapped(uint64_t address);
INLINE bool is_started(const extension_t *extension) {
    return casehard_sfi_started[extension->tag % CASEHARD_SFI_TAGS] == extension;
}

/* lock.c */
void casehard_sfi_lock(void);
void casehard_sfi_unlock(void);

/* violation.c */
__attribute__((noreturn, cold)) void casehard_sfi_violate(cause_t cause, uint64_t value);
__attribute__((noreturn, cold)) void casehard_sfi_violate_for(const extension_t *, cause_t cause, uint64_t value);

/* stacks.c */
uint64_t casehard_sfi_make_stack(thread_t *thread, const extension_t *extension);

/* grants.c. A grant without a frame is kept. */
void casehard_sfi_grant(uint64_t tag, frame_t *frame, uint64_t root, uint64_t size, const shape_t *, uint64_t depth);
bool casehard_sfi_end_grant(uint64_t tag, const frame_t *frame, uint64_t root);
void casehard_sfi_end_grants_of(const frame_t *frame);

/* windows.c */
bool casehard_sfi_add_window(uint64_t tag, uint64_t start, uint64_t size);

/* shortcuts.c. Imports beyond the first MOST_SHORTCUTS have none. */
enum { MOST_SHORTCUTS = 64 };
struct shortcut {
    uint64_t code; /* to call with the extension's arguments, or 0 */
    const crossing_t *import;
};
extern struct shortcut casehard_sfi_shortcuts[CASEHARD_SFI_TAGS][MOST_SHORTCUTS];
void casehard_sfi_choose_shortcuts(const extension_t *extension);

/* crossing.S */
void *casehard_sfi_map_stack_saving_vectors(size_t size);

/* What crossing.S calls, from entries.c and imports.c. */
struct results {
    uint64_t x0, x1;
};
uint64_t casehard_sfi_open_entry(frame_t *frame);
void casehard_sfi_close_entry(frame_t *frame);
uint64_t casehard_sfi_before_import(frame_t *frame, const crossing_t *import, uint64_t x8);
struct results casehard_sfi_after_import(uint64_t x0, uint64_t x1, frame_t *frame, const rule_t *rule);
const crossing_t *casehard_sfi_find_import(frame_t *frame, uint32_t number);

/* rules.c */
void casehard_sfi_apply(frame_t *frame, const rule_t *rule, uint64_t *values);

#pragma GCC visibility pop
#endif
#endif
