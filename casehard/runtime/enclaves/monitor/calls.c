/* The calls of casehard_enclave.h. One that fails changes nothing but its caller's a0. */
#include "monitor.h"

static struct party *party_of(word id) { return id < table.count ? monitor->parties[id] : NULL; }

static struct party *answer(struct party *party, long result) {
    if (result == AGAIN) party->registers[PC] -= 4;
    else party->registers[A0] = result;
    return party;
}

static bool trusts(const struct party *party, const struct party *other) {
    return party->plan->trusts >> other->id & 1;
}

static struct party *hand_over(struct party *party, struct party *other) {
    if (!trusts(party, other)) return answer(party, ENCLAVE_DENIED);
    if (other->state != ENCLAVE_READY) return answer(party, ENCLAVE_BAD_STATE);
    answer(party, 0);
    return other;
}

static struct party *wait(struct party *party, word buffer, word room, struct party *next) {
    if (!next) return answer(party, ENCLAVE_UNKNOWN);
    if (party == KERNEL || (next != KERNEL && !trusts(party, next))) return answer(party, ENCLAVE_DENIED);
    long result = receive(party, buffer, room);
    if (result != ENCLAVE_EMPTY) return answer(party, result);
    party->state = ENCLAVE_WAITING, party->wait_buffer = buffer, party->wait_room = room;
    return next != KERNEL && next->state == ENCLAVE_READY ? next : give_up(party);
}

static struct party *manage(struct party *party, word call, struct party *enclave) {
    if (party != KERNEL || enclave->plan->starts_at_boot) return answer(party, ENCLAVE_DENIED);
    if (call == ENCLAVE_CALL_RUN)
        return enclave->state == ENCLAVE_READY ? monitor->guest = enclave : answer(party, enclave->state);
    if ((enclave->state == ENCLAVE_ABSENT) != (call == ENCLAVE_CALL_CREATE)) return answer(party, ENCLAVE_BAD_STATE);
    if (call == ENCLAVE_CALL_CREATE) return answer(party, create_further(enclave) ? 0 : AGAIN);
    forget(enclave);
    return answer(party, 0);
}

struct party *on_call(struct party *party) {
    word *registers = party->registers, call = registers[A7], first = registers[A0];
    registers[PC] += 4;
    if (call == ENCLAVE_CALL_RECEIVE) return answer(party, receive(party, first, registers[A1]));
    if (call == ENCLAVE_CALL_WAIT) return wait(party, first, registers[A1], party_of(registers[A2]));
    if (call == ENCLAVE_CALL_ATTEST) return answer(party, attest(party, first, registers[A1], registers[A2]));
    if (call == ENCLAVE_CALL_SELF) return answer(party, party->id);
    if (call == ENCLAVE_CALL_YIELD) return give_up(answer(party, 0));
    if (call == ENCLAVE_CALL_EXIT)
        return party == KERNEL ? answer(party, ENCLAVE_DENIED) : stop(party, ENCLAVE_ENDED, first);
    if (call > ENCLAVE_CALL_DELETE) return answer(party, ENCLAVE_BAD_CALL);
    struct party *other = party_of(first);
    if (!other) return answer(party, ENCLAVE_UNKNOWN);
    if (call == ENCLAVE_CALL_SEND) return answer(party, send(party, other, registers[A1], registers[A2]));
    if (call == ENCLAVE_CALL_HAND_OVER) return hand_over(party, other);
    if (call != ENCLAVE_CALL_STATE) return manage(party, call, other);
    registers[A1] = other->exit_code;
    return answer(party, other->state);
}
