/* What every unit test needs: cmocka, seeded random numbers and memory that exposes overruns. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Each program starts from the same seed. The bounds are inclusive. */
uint64_t random_bits(void);
int64_t random_between(int64_t low, int64_t high);
double random_uniform(double low, double high);

/* Mostly within [-4, 4]; now and then NaN, an infinity, a zero of either sign or a subnormal. */
float random_hostile_float(void);

/* Zeroed memory whose last byte is followed by an unmapped page. */
void *guarded_allocate(size_t size);
void guarded_release(void *memory, size_t size);
