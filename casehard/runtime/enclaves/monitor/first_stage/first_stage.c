/* Measures the monitor, gives it a key that depends on that measurement, and closes the device's key until reset. */
#include "first_stage.h"

struct settings { uint32_t ram, measured_end, key, key_size; };
extern const struct settings settings;
extern const char monitor_code[];

enum { LOCKED_NAPOT = 0x98 };

void measure(number digest, word start, word end) {
    struct sha512 hash;
    sha512_start(&hash);
    sha512_add(&hash, (const void *)start, end - start);
    sha512_finish(&hash, digest, sizeof(number));
}

static bool close_key(void) {
    word address = (settings.key | (settings.key_size / 2 - 1)) >> 2;
    CSR_WRITE(pmpaddr0, address);
    CSR_WRITE(pmpcfg0, LOCKED_NAPOT);
    return CSR_READ(pmpaddr0) == address && (CSR_READ(pmpcfg0) & 0xff) == LOCKED_NAPOT;
}

/* Fuses that were never programmed all read the same, so a key that is missing, wholly or in part, repeats a word. */
static bool is_blank(const uint8_t *key) {
    for (unsigned at = 4; at < sizeof(number); at += 4) {
        uint8_t difference = 0;
        for (unsigned byte = at; byte < at + 4; byte++) difference |= key[byte] ^ key[byte - 4];
        if (!difference) return true;
    }
    return false;
}

/* Where the key cannot be closed, or is one that anybody could guess, no monitor may run. */
void first_stage(struct identity *identity) {
    struct certificate *certificate = &identity->certificate;
    number secret, seed;
    memcpy(secret, (const void *)(word)settings.key, sizeof secret);
    while (!close_key() || is_blank((const uint8_t *)secret)) {}
    memcpy(certificate->magic, "chdevice", sizeof certificate->magic);
    measure(certificate->monitor, (word)monitor_code, settings.measured_end);

    struct sha512 hash;
    sha512_start(&hash);
    sha512_add(&hash, secret, sizeof secret);
    sha512_add(&hash, certificate->monitor, sizeof certificate->monitor);
    sha512_finish(&hash, seed, sizeof seed);
    expand_key(&identity->key, seed);
    memcpy(certificate->public_key, identity->key.public_key, sizeof(number));

    struct signing_key device;
    struct signing signing = {0};
    struct message message = {certificate, NULL, offsetof(struct certificate, signature), 0};
    expand_key(&device, secret);
    while (!sign_further(&signing, &device, &message)) {}
    certificate->signature = signing.signature;
}
