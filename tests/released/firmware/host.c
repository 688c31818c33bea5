/* A kernel that asks an enclave for a square, and prints a report over the nonce 00 01 02 and so on. */
#include "board.h"
#include "casehard_enclave.h"

static unsigned char nonce[ENCLAVE_NONCE_SIZE], report[ENCLAVE_REPORT_SIZE(1)];

int main(void) {
    unsigned number = 7;
    enclave_send(1, &number, sizeof number);
    while (enclave_receive(&number, sizeof number, NULL) < 0) enclave_yield();
    say_hex(number, 2), say("\n");
    for (unsigned at = 0; at < sizeof nonce; at++) nonce[at] = at;
    long size = enclave_attest(nonce, report, sizeof report);
    for (long at = 0; at < size; at++) say_hex(report[at], 2);
    say("\n");
    return 0;
}
