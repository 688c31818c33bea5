/* Which of the host's memory is lent to extensions. All of this needs the lock. */
#ifndef CASEHARD_SFI_LOANS_H
#define CASEHARD_SFI_LOANS_H
#include "internal.h"

#ifndef CASEHARD_SFI_MOST_LOANS
#define CASEHARD_SFI_MOST_LOANS 512
#endif

/* A run of granules that a grant has borrowed. Each grant has at least one, which may be empty. */
struct loan {
    uint64_t start, end;
    uint64_t grant, tag, root;
    const frame_t *frame;
};

#pragma GCC visibility push(hidden)
void casehard_sfi_open_loan(uint64_t tag, const frame_t *frame, uint64_t root);
/* Adds a range to the open grant, less what the extension owns. No tag changes yet. */
void casehard_sfi_borrow(uint64_t start, uint64_t size);
void casehard_sfi_tag_open_loan(void);
/* A loan of a grant with this root, or NULL. A kept grant wins, then the frame's own, then any. */
const struct loan *casehard_sfi_find_loan(uint64_t tag, const frame_t *frame, uint64_t root);
/* Makes one grant of all that a frame has, and returns its number. */
uint64_t casehard_sfi_merge_loans(const frame_t *frame);
bool casehard_sfi_lends(uint64_t grant, uint64_t start, uint64_t end);
/* Untags what no other grant covers. The grant still counts as lent until it is forgotten. */
void casehard_sfi_untag_loans(uint64_t grant);
void casehard_sfi_forget_loans(uint64_t grant);
/* Whether any of a range is lent, by a grant other than `except`. Grants count from 1. */
bool casehard_sfi_any_lent(uint64_t tag, uint64_t start, uint64_t size, uint64_t except);
bool casehard_sfi_all_lent_or_owned(uint64_t tag, uint64_t start, uint64_t size);
/* Drops the lock, and reports for the extension that has this tag. */
__attribute__((noreturn, cold)) void casehard_sfi_refuse(uint64_t tag, cause_t cause, uint64_t value);
#pragma GCC visibility pop
#endif
