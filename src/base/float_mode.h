/* The floating-point control register, which each thread has its own of: MXCSR, or Arm's FPCR.
 *
 * The kernels assume rounding to nearest and no traps, so the public functions set those whatever
 * the caller had. Flushing subnormals to zero is the caller's choice, and a run makes it that of
 * every thread that works for it. */
#pragma once

#include <fenv.h>
#include <stdbool.h>
#include <stdint.h>

/* The bits of the register that flush subnormal inputs or results to zero. 0 flushes nothing. */
typedef uint32_t FlushMode;

FlushMode float_flush_mode(void);

/* Sets that, rounding to nearest and no traps. Cheap if nothing changes. */
void float_mode_set(FlushMode flush);

/* What float_mode_leave has to put back. */
typedef struct SavedFloatMode {
    bool differs;
    fenv_t environment;
} SavedFloatMode;

void float_mode_enter(SavedFloatMode *saved, FlushMode flush);
void float_mode_leave(const SavedFloatMode *saved);
