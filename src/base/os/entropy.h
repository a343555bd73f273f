/* Random bits from the system. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

/* The C library repeats the call if a signal interrupts it. */
static inline bool os_random_bits(uint64_t *bits) { return getentropy(bits, sizeof *bits) == 0; }
