/* A granule keeps the extension's tag for as long as any loan covers it. One with the tag and no loan is its own. */
#include "loans.h"
#include "tags.h"

static struct loan loans[CASEHARD_SFI_MOST_LOANS], *loans_end = loans;
static uint64_t grants_made;

#define EACH(loan) for (struct loan *loan = loans; loan < loans_end; loan++)

void casehard_sfi_refuse(uint64_t tag, cause_t cause, uint64_t value) {
    casehard_sfi_unlock();
    casehard_sfi_violate_for(casehard_sfi_started[tag], cause, value);
}

static void add(uint64_t grant, uint64_t tag, const frame_t *frame, uint64_t root, uint64_t start, uint64_t end) {
    if (loans_end == loans + CASEHARD_SFI_MOST_LOANS) casehard_sfi_refuse(tag, CASEHARD_SFI_TOO_MANY_GRANTS, root);
    *loans_end++ = (struct loan){start, end, grant, tag, root, frame};
}

void casehard_sfi_open_loan(uint64_t tag, const frame_t *frame, uint64_t root) {
    add(++grants_made, tag, frame, root, 0, 0);
}

static void extend(uint64_t start, uint64_t end) {
    struct loan *last = loans_end - 1;
    if (last->start == last->end) last->start = last->end = start;
    if (last->end == start)
        last->end = end;
    else
        add(last->grant, last->tag, last->frame, last->root, start, end);
}

/* Whether `at` is lent. Lowers `*end` so that the answer holds for all of [at, *end). */
static bool is_lent(uint64_t tag, uint64_t at, uint64_t *end, uint64_t except) {
    uint64_t next = *end;
    EACH(loan) {
        if (loan->tag != tag || loan->end <= at || loan->grant == except) continue;
        if (loan->start <= at) {
            *end = smaller(*end, loan->end);
            return true;
        }
        next = smaller(next, loan->start);
    }
    *end = next;
    return false;
}

void casehard_sfi_borrow(uint64_t start, uint64_t size) {
    uint64_t tag = loans_end[-1].tag, end = round_up(start + size);
    for (uint64_t at = round_down(start), stop; size && at < end; at = stop) {
        stop = end;
        if (is_lent(tag, at, &stop, 0) || all_tagged(at, stop, HOST_TAG))
            extend(at, stop);
        else if (!all_tagged(at, stop, tag))
            for (; at < stop; at += GRANULE) {
                uint64_t found = tag_at(at);
                if (found == HOST_TAG)
                    extend(at, at + GRANULE);
                else if (found != tag)
                    casehard_sfi_refuse(tag, CASEHARD_SFI_HELD_BY_ANOTHER, at);
            }
    }
}

void casehard_sfi_tag_open_loan(void) {
    for (struct loan *after = loans_end; after > loans && after[-1].grant == grants_made; after--)
        set_tags(after[-1].start, after[-1].end, after[-1].tag);
}

const struct loan *casehard_sfi_find_loan(uint64_t tag, const frame_t *frame, uint64_t root) {
    const struct loan *found = NULL;
    EACH(loan) {
        if (loan->tag != tag || loan->root != root) continue;
        if (!loan->frame) return loan;
        if (!found || loan->frame == frame) found = loan;
    }
    return found;
}

uint64_t casehard_sfi_merge_loans(const frame_t *frame) {
    grants_made++;
    EACH(loan) if (loan->frame == frame) loan->grant = grants_made;
    return grants_made;
}

bool casehard_sfi_lends(uint64_t grant, uint64_t start, uint64_t end) {
    EACH(loan) if (loan->grant == grant && loan->start < end && start < loan->end) return true;
    return false;
}

void casehard_sfi_untag_loans(uint64_t grant) {
    EACH(loan)
        for (uint64_t at = loan->start, stop; loan->grant == grant && at < loan->end; at = stop) {
            stop = loan->end;
            if (!is_lent(loan->tag, at, &stop, grant)) set_tags(at, stop, HOST_TAG);
        }
    /* No other core may still write through the old tags when the host reads what it has got back. */
    __asm__ volatile("dsb ish" ::: "memory");
}

void casehard_sfi_forget_loans(uint64_t grant) {
    for (struct loan *loan = loans_end; loan > loans;)
        if ((--loan)->grant == grant) copy_words(loan, --loans_end, sizeof *loan);
}

bool casehard_sfi_any_lent(uint64_t tag, uint64_t start, uint64_t size, uint64_t except) {
    uint64_t stop = start + size;
    return is_lent(tag, start, &stop, except) || stop < start + size;
}

bool casehard_sfi_all_lent_or_owned(uint64_t tag, uint64_t start, uint64_t size) {
    for (uint64_t at = start, stop; at < start + size; at = stop) {
        stop = start + size;
        if (!is_lent(tag, at, &stop, 0) && !all_tagged(at, stop, tag)) return false;
    }
    return true;
}
