/* Calls into casehard's monitor, for a kernel and its enclaves. Version 1.
 *
 * The kernel has the number 0, and the enclaves follow in the order of the policy.
 * A negative result is an enum enclave_error. No call changes a register but a0 and a1. */
#ifndef CASEHARD_ENCLAVE_H
#define CASEHARD_ENCLAVE_H

#include <stddef.h>

#define ENCLAVE_KERNEL 0
#define ENCLAVE_MAILBOX_SIZE 512
#define ENCLAVE_LONGEST_MESSAGE 4096 /* to an enclave that waits */
#define ENCLAVE_NONCE_SIZE 32
#define ENCLAVE_REPORT_SIZE(enclaves) (288 + 32 * (enclaves))

enum enclave_error {
    ENCLAVE_BAD_CALL = -1,    /* there is no such call */
    ENCLAVE_DENIED = -2,      /* the policy, or the caller's role, does not allow it */
    ENCLAVE_UNKNOWN = -3,     /* there is no such number */
    ENCLAVE_BAD_POINTER = -4, /* the memory is not all the caller's */
    ENCLAVE_BAD_STATE = -5,   /* the enclave's state does not allow it */
    ENCLAVE_TOO_LONG = -6,
    ENCLAVE_FULL = -7,
    ENCLAVE_EMPTY = -8,
};

enum enclave_state { ENCLAVE_ABSENT, ENCLAVE_READY, ENCLAVE_WAITING, ENCLAVE_ENDED, ENCLAVE_FAULTED };

enum enclave_call {
    ENCLAVE_CALL_SELF, ENCLAVE_CALL_STATE, ENCLAVE_CALL_YIELD, ENCLAVE_CALL_HAND_OVER, ENCLAVE_CALL_EXIT,
    ENCLAVE_CALL_SEND, ENCLAVE_CALL_RECEIVE, ENCLAVE_CALL_WAIT, ENCLAVE_CALL_ATTEST,
    ENCLAVE_CALL_CREATE, ENCLAVE_CALL_RUN, ENCLAVE_CALL_DELETE,
};

/* The slti does nothing. It tells this ecall from those that a kernel makes to itself. */
static inline long enclave_call(long call, long first, long second, long third, long *more) {
    register long a0 __asm__("a0") = first, a1 __asm__("a1") = second, a2 __asm__("a2") = third;
    register long a7 __asm__("a7") = call;
    __asm__ volatile("ecall\n\tslti zero, zero, 0x4ca" : "+r"(a0), "+r"(a1) : "r"(a2), "r"(a7) : "memory");
    long result = a0, second_result = a1;
    if (more) *more = second_result;
    return result;
}

/* For everybody. */

static inline long enclave_self(void) { return enclave_call(ENCLAVE_CALL_SELF, 0, 0, 0, NULL); }

/* An enum enclave_state. `code` gets what an enclave that has ended gave to enclave_exit, and may be NULL. */
static inline long enclave_state(long enclave, long *code) {
    return enclave_call(ENCLAVE_CALL_STATE, enclave, 0, 0, code);
}

/* Gives up the rest of this turn. */
static inline long enclave_yield(void) { return enclave_call(ENCLAVE_CALL_YIELD, 0, 0, 0, NULL); }

/* Copies straight to a receiver that waits, and otherwise into its mailbox, which holds one message. */
static inline long enclave_send(long receiver, const void *message, size_t size) {
    return enclave_call(ENCLAVE_CALL_SEND, receiver, (long)message, (long)size, NULL);
}

/* Empties the mailbox, and returns the size. A message that does not fit is lost. `sender` may be NULL. */
static inline long enclave_receive(void *buffer, size_t room, long *sender) {
    return enclave_call(ENCLAVE_CALL_RECEIVE, (long)buffer, (long)room, 0, sender);
}

/* Writes a signed report over the nonce, and returns its size. Only one task of the kernel may do so at a time. */
static inline long enclave_attest(const void *nonce, void *report, size_t room) {
    return enclave_call(ENCLAVE_CALL_ATTEST, (long)nonce, (long)report, (long)room, NULL);
}

/* For enclaves. */

/* Gives the rest of this turn to an enclave that the caller trusts, and that is ready. */
static inline long enclave_hand_over(long enclave) { return enclave_call(ENCLAVE_CALL_HAND_OVER, enclave, 0, 0, NULL); }

/* As enclave_receive, but sleeps until a message comes. Unless `next` is 0, it hands over to that enclave, if ready. */
static inline long enclave_wait(void *buffer, size_t room, long *sender, long next) {
    return enclave_call(ENCLAVE_CALL_WAIT, (long)buffer, (long)room, next, sender);
}

static inline __attribute__((noreturn)) void enclave_exit(long code) {
    for (;;) enclave_call(ENCLAVE_CALL_EXIT, code, 0, 0, NULL);
}

/* For the kernel, and the enclaves with start = "kernel". */

/* Clears the RAM of an absent enclave, and makes it ready to start at its entry. */
static inline long enclave_create(long enclave) { return enclave_call(ENCLAVE_CALL_CREATE, enclave, 0, 0, NULL); }

/* Runs it until it yields, waits or ends, the kernel gets an interrupt, or the turn is over. Returns its state. */
static inline long enclave_run(long enclave) { return enclave_call(ENCLAVE_CALL_RUN, enclave, 0, 0, NULL); }

static inline long enclave_delete(long enclave) { return enclave_call(ENCLAVE_CALL_DELETE, enclave, 0, 0, NULL); }

#endif
