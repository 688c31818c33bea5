/* An enclave that squares the numbers that it is sent. */
#include "board.h"
#include "casehard_enclave.h"

static unsigned number;

int main(void) {
    while (enclave_wait(&number, sizeof number, NULL, 0) >= 0) {
        number *= number;
        enclave_send(ENCLAVE_KERNEL, &number, sizeof number);
    }
    return 1;
}
