// What C++ adds to firmware, without exceptions or a C++ library. The argument "vtable" or "member" runs an attack.
extern "C" {
#include <semihost.h>
}
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "board.h"

void *operator new(size_t size) { return malloc(size); }
void operator delete(void *object) noexcept { free(object); }
void operator delete(void *object, size_t) noexcept { free(object); }
extern "C" {
void *__dso_handle;
int __cxa_atexit(void (*)(void *), void *, void *);
int __aeabi_atexit(void *object, void (*destroy)(void *), void *dso) { return __cxa_atexit(destroy, object, dso); }
void __cxa_pure_virtual() { _exit(3); }
int __cxa_guard_acquire(char *guard) { return !*guard; }
void __cxa_guard_release(char *guard) { *guard = 1; }
}

// Hides a value from the optimiser, so that calls stay virtual.
template <typename T> static T opaque(T value) {
    __asm volatile("" : "+m"(value));
    return value;
}

struct Device {
    int id;
    explicit Device(int id) : id(id) {}
    virtual ~Device() { printf("device %d gone\n", id); }
    virtual int status() const { return id; }
};
struct Reader : virtual Device {
    int got = 3;
    Reader() : Device(0) { got += opaque(this)->status(); } // through a construction vtable
    virtual int read() = 0;
    virtual Reader *self() { return this; }
};
struct Writer : virtual Device {
    int put = 5;
    Writer() : Device(0) {}
    virtual int write(int a, int b, int c, int d, long long e) = 0;
    virtual Writer *self() { return this; }
    int twice(int value) { return 2 * value + put; }
    virtual int scale(int value) { return value; }
};
struct Uart : Reader, Writer {
    explicit Uart(int id) : Device(id) { printf("uart %d\n", id); }
    ~Uart() override { printf("uart %d closed\n", id); }
    int status() const override { return id + got + put; }
    int read() override { return ++got; }
    int write(int a, int b, int c, int d, long long e) override { return put += a + b * c - d + (e >> 33); }
    Uart *self() override { return this; } // a covariant thunk adjusts the result
    int scale(int value) override { return value * put; }
};

template <typename T, int N> struct Ring {
    T items[N] = {};
    unsigned count = 0;
    NOINLINE void push(T item) { items[count++ % N] = item; }
    template <typename F> NOINLINE void each(F visit) { for (T &item : items) visit(item); }
};

class Callback {
    void *closure;
    int (*invoke)(void *, int);

  public:
    template <typename F>
    Callback(F *function) : closure(function), invoke([](void *f, int value) { return (*(F *)f)(value); }) {}
    NOINLINE int operator()(int value) const { return invoke(closure, value); }
};

static Uart console(1), ports[2] = {Uart(2), Uart(3)};
static Uart early __attribute__((init_priority(200)))(4);
__attribute__((destructor)) static void last_words() { puts("fini"); }

NOINLINE static Uart &lazy() {
    static Uart instance(opaque(5));
    return instance;
}

NOINLINE static void hijacked() {
    sys_semihost_write0("HIJACKED\n");
    _exit(66);
}
static void *volatile site;
static volatile bool armed;
NOINLINE static void remember_site() { site = __builtin_return_address(0); }
NOINLINE static void fire_if_armed() { if (armed) hijacked(); }
NOINLINE static void has_a_middle() { remember_site(); fire_if_armed(); BARRIER(); }

// Both aim at the middle of a function.
NOINLINE static void attack(bool through_vtable) {
    static void *forged[8];
    has_a_middle();
    armed = true;
    for (void *&slot : forged) slot = site;
    Reader *reader = &console;
    int (Reader::*member)() = &Reader::read;
    void *table = forged, *words[2] = {site, nullptr};
    if (through_vtable) memcpy(opaque((void *)reader), &table, sizeof table);
    else memcpy(opaque((void *)&member), words, sizeof words);
    BARRIER();
    printf("%d\n", through_vtable ? opaque(reader)->read() : (opaque(reader)->*member)());
}

int main() {
    char argument[16] = "";
    sys_semihost_get_cmdline(argument, sizeof argument);
    if (argument[0] && strcmp(argument, "none")) attack(!strcmp(argument, "vtable"));

    Writer *writer = opaque<Writer *>(new Uart(6));
    printf("%d\n", writer->write(1, 2, 3, 4, 5ll << 33));
    printf("%d %d\n", writer->self()->put, opaque<Device *>(writer)->status());
    int (Writer::*members[])(int) = {&Writer::twice, &Writer::scale};
    for (auto member : members) printf("%d\n", (writer->*opaque(member))(7));
    delete opaque<Device *>(writer);
    for (int i = 0; i < 2; i++) printf("%d\n", opaque<Reader *>(&lazy())->read() + opaque<Reader *>(ports + i)->read());

    Ring<short, 4> shorts;
    Ring<long long, 3> longs;
    int total = 0;
    auto add = [&total](int value) { return total += value; };
    for (int i = 1; i < 9; i++) shorts.push(i * i), longs.push((long long)i << 31);
    shorts.each(Callback(&add));
    longs.each([&](long long value) { add(value >> 30); });
    printf("total %d\n", total);
    exit(0); // runs the destructors
}
