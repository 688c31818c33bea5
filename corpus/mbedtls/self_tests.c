/* Runs mbedTLS's own self-tests, and exits with the number that failed. */
#include <stdio.h>
#include "mbedtls/aes.h"
#include "mbedtls/bignum.h"
#include "mbedtls/ccm.h"
#include "mbedtls/chacha20.h"
#include "mbedtls/chachapoly.h"
#include "mbedtls/ctr_drbg.h"
#include "mbedtls/ecp.h"
#include "mbedtls/gcm.h"
#include "mbedtls/hmac_drbg.h"
#include "mbedtls/poly1305.h"
#include "mbedtls/rsa.h"
#include "mbedtls/sha1.h"
#include "mbedtls/sha256.h"
#include "mbedtls/sha512.h"

#define TEST(module) {#module, mbedtls_##module##_self_test}

static const struct {
    const char *name;
    int (*run)(int verbose);
} tests[] = {
    TEST(aes),    TEST(ccm),    TEST(gcm),      TEST(chacha20),  TEST(poly1305), TEST(chachapoly), TEST(sha1),
    TEST(sha256), TEST(sha512), TEST(ctr_drbg), TEST(hmac_drbg), TEST(mpi),      TEST(rsa),        TEST(ecp),
};

int main(void) {
    int failures = 0;
    for (unsigned i = 0; i < sizeof tests / sizeof *tests; i++) {
        int failed = tests[i].run(0) != 0;
        printf("%s %s\n", tests[i].name, failed ? "FAILED" : "passed");
        failures += failed;
    }
    return failures;
}
