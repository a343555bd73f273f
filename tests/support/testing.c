/* Seeded random numbers and guarded memory. */
#include "support/testing.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.h"

uint64_t random_bits(void) {
    static uint64_t state = 20270102;
    state = state * 6364136223846793005U + 1442695040888963407U;
    /* The low bits of a linear congruential generator are poor, so the high ones are mixed in. */
    uint64_t bits = (state ^ state >> 32) * 0xd6e8feb86659fd93U;
    return bits ^ bits >> 32;
}

int64_t random_between(int64_t low, int64_t high) {
    return low + (int64_t)(random_bits() % (uint64_t)(high - low + 1));
}

double random_uniform(double low, double high) {
    return low + (high - low) * (double)(random_bits() >> 11) * 0x1p-53;
}

float random_hostile_float(void) {
    const float special[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0F, -0.0F, 1e-40F};
    int64_t choice = random_between(0, 99);
    return choice < (int64_t)COUNT_OF(special) ? special[choice] : (float)random_uniform(-4, 4);
}

void *guarded_allocate(size_t size) {
    size_t page = sysconf(_SC_PAGESIZE);
    size_t usable = round_up((int64_t)size, (int64_t)page);
    char *mapping =
        mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(mapping != MAP_FAILED);
    assert_int_equal(mprotect(mapping + usable, page, PROT_NONE), 0);
    return mapping + usable - size;
}

void guarded_release(void *memory, size_t size) {
    size_t page = sysconf(_SC_PAGESIZE);
    size_t usable = round_up((int64_t)size, (int64_t)page);
    assert_int_equal(munmap((char *)memory + size - usable, usable + page), 0);
}
