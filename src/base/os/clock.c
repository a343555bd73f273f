/* Both clocks are read without entering the kernel. */
#include "base/os/clock.h"

#include <time.h>

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double os_seconds(void) { return read_clock(CLOCK_MONOTONIC); }

double os_rough_seconds(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }
