/* An AArch64 extension with data of its own, a loop and a call by pointer. */
static long history[16];

static long twice(long number) { return 2 * number; }
static long (*volatile step)(long) = twice;

long record(long number, int count) {
    for (int at = 0; at < count; at++) history[at & 15] += step(number);
    return history[0];
}
