/* The signed report, which attestation.py reads. Signing takes many calls, so that nobody can hold the core with it. */
#include "monitor.h"

enum { REPORT_VERSION = 1 };

/* The head is fixed here, since a message that changed between the two hashes of Ed25519 would give the key away. */
static void start_report(struct party *party, const void *nonce) {
    struct report_head *head = &party->report;
    memset(&party->signing, 0, sizeof party->signing);
    memcpy(head->magic, "chreport", sizeof head->magic);
    memcpy(head->nonce, nonce, sizeof head->nonce);
    head->version = REPORT_VERSION, head->count = table.count, head->caller = party->id, head->running = 0;
    for (word id = 0; id < table.count; id++)
        if (monitor->parties[id]->state == ENCLAVE_READY || monitor->parties[id]->state == ENCLAVE_WAITING)
            head->running |= 1 << id;
}

RARE long attest(struct party *party, word nonce, word report, word room) {
    struct report_head *head = &party->report;
    size_t measured = sizeof(struct certificate) + table.count * sizeof(number);
    size_t size = sizeof *head + measured + sizeof(struct signature);
    if (!holds(party, nonce, sizeof head->nonce, false) || !holds(party, report, room, true))
        return ENCLAVE_BAD_POINTER;
    if (room < size) return ENCLAVE_TOO_LONG;
    if (!head->version || !are_equal(head->nonce, (const void *)nonce, sizeof head->nonce))
        start_report(party, (const void *)nonce);
    struct message message = {head, &monitor->measured, sizeof *head, measured};
    if (!sign_further(&party->signing, &monitor->key, &message)) return AGAIN;
    memcpy((void *)report, head, sizeof *head);
    memcpy((void *)(report + sizeof *head), &monitor->measured, measured);
    memcpy((void *)(report + sizeof *head + measured), &party->signing.signature, sizeof(struct signature));
    head->version = 0;
    return size;
}
