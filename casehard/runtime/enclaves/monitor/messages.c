/* Messages. The sender's number comes from the monitor, never from the message. */
#include "monitor.h"

long send(struct party *sender, struct party *receiver, word message, word size) {
    if (!(receiver->plan->accepts >> sender->id & 1)) return ENCLAVE_DENIED;
    if (!holds(sender, message, size, false)) return ENCLAVE_BAD_POINTER;
    if (receiver->state == ENCLAVE_WAITING) {
        if (size > receiver->wait_room || size > ENCLAVE_LONGEST_MESSAGE) return ENCLAVE_TOO_LONG;
        memcpy((void *)receiver->wait_buffer, (const void *)message, size);
        receiver->registers[A0] = size, receiver->registers[A1] = sender->id;
        receiver->state = ENCLAVE_READY;
        return 0;
    }
    if (receiver->state != ENCLAVE_READY) return ENCLAVE_BAD_STATE;
    if (size > ENCLAVE_MAILBOX_SIZE) return ENCLAVE_TOO_LONG;
    if (receiver->mailbox.is_full) return ENCLAVE_FULL;
    memcpy(receiver->mailbox.bytes, (const void *)message, size);
    receiver->mailbox.is_full = true, receiver->mailbox.sender = sender->id, receiver->mailbox.size = size;
    return 0;
}

/* A message that does not fit must go, or its sender could block the mailbox for good. */
long receive(struct party *party, word buffer, word room) {
    if (!holds(party, buffer, room, true)) return ENCLAVE_BAD_POINTER;
    if (!party->mailbox.is_full) return ENCLAVE_EMPTY;
    party->mailbox.is_full = false;
    party->registers[A1] = party->mailbox.sender;
    if (party->mailbox.size > room) return ENCLAVE_TOO_LONG;
    memcpy((void *)buffer, party->mailbox.bytes, party->mailbox.size);
    return party->mailbox.size;
}
