/* How the two pooling kernels combine taps. They do little for each vector, so all that can be is
 * worked out before their loops, and the commonest numbers of taps are constants.
 *
 * A maximum that respects NaN takes two or three instructions. So a quick one that does not is
 * tried first, while the otherwise idle adders sum all that it reads. Only if that sum is NaN is
 * the work done again with care. */
#pragma once

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/isa/lanewise.h"
#include "kernels/isa/piecewise_store.h"
#include "kernels/pool/pool.h"

enum { MOST_UNROLLED_TAPS = 5 };

typedef enum Mode { SUM, QUICK_MAX, CAREFUL_MAX } Mode;

/* Whether a loop with this number of taps as a constant is worth its code size, which is large for
 * 16-bit floats and for vectors of four lanes. Only the widest vectors pick more than three taps
 * from their lanes as a rule; the others pad rows instead. */
KERNEL_INLINE bool unrolls(DataType type, Mode mode, int taps) {
#if defined(KERNELS_GENERIC)
    (void)type, (void)mode, (void)taps;
    return false;
#else
    if (mode == CAREFUL_MAX) {
        return false;
    }
    return type == ONNXRUN_FLOAT32 ? taps <= 3 || (LANES > 8 && mode == QUICK_MAX)
                                   : taps <= 3 && LANES > 4 && mode == QUICK_MAX;
#endif
}

KERNEL_INLINE Vector nothing(Mode mode) { return vector_splat(mode == SUM ? 0 : -INFINITY); }

KERNEL_INLINE Vector combine(Mode mode, Vector tap, Vector running) {
    return mode == SUM         ? running + tap
           : mode == QUICK_MAX ? vector_larger(tap, running)
                               : vector_max(tap, running);
}

/* What an inner loop needs of a sweep, where stores cannot alias it. There is at least one tap. */
typedef struct Taps {
    DataType type;
    Mode mode;
    int unrolled; /* `count` if that is a constant, or 0 */
    int64_t count, prefetch_bytes;
    const int64_t *offsets;
    int64_t unrolled_offsets[MOST_UNROLLED_TAPS];
    Vector probe; /* the sum of all that a quick maximum has read */
} Taps;

/* With a constant number of taps, nothing is prefetched. */
KERNEL_INLINE Taps taps_of(DataType type, Mode mode, int unrolled, const PoolSweep *sweep) {
    Taps taps = {type,          mode, unrolled, sweep->taps, unrolled ? 0 : sweep->prefetch_bytes,
                 sweep->offsets};
    UNROLLED
    for (int tap = 0; tap < unrolled; tap++) {
        taps.unrolled_offsets[tap] = sweep->offsets[tap];
    }
    return taps;
}

KERNEL_INLINE bool met_nan(const Taps *taps) {
    return taps->mode == QUICK_MAX && mask_any(~(taps->probe <= INFINITY));
}

KERNEL_INLINE void prefetch_taps(const Taps *taps, const char *from, int vectors) {
    for (int64_t tap = 0; tap < taps->count; tap++) {
        uintptr_t address =
            (uintptr_t)from + taps->prefetch_bytes + taps->offsets[tap] * float_size(taps->type);
        UNROLLED
        for (int byte = 0; byte < vectors * LANES * float_size(taps->type); byte += CACHE_LINE) {
            __builtin_prefetch((const void *)(address + byte));
        }
    }
}

typedef struct Folded {
    Vector results[2], sums[2];
} Folded;

KERNEL_INLINE void fold_tap(const Taps *taps, const char *from, int64_t offset, bool first,
                            int vectors, int lanes, Folded *folded) {
    UNROLLED
    for (int index = 0; index < vectors; index++) {
        Vector tap = vector_load_as(taps->type, from + index * LANES * float_size(taps->type),
                                    offset, lanes);
        tap = taps->mode == QUICK_MAX ? vector_in_register(tap) : tap;
        folded->results[index] = first ? tap : combine(taps->mode, tap, folded->results[index]);
        folded->sums[index] = first ? tap : folded->sums[index] + tap;
    }
}

/* Combines the taps of one vector, or of two neighbours. */
KERNEL_INLINE void fold_taps(Taps *taps, const char *from, int vectors, int lanes, Folded *folded) {
    if (__builtin_expect(taps->prefetch_bytes != 0, 0)) {
        prefetch_taps(taps, from, vectors);
    }
    UNROLLED
    for (int tap = 0; tap < taps->unrolled; tap++) {
        fold_tap(taps, from, taps->unrolled_offsets[tap], tap == 0, vectors, lanes, folded);
    }
    if (!taps->unrolled) {
        fold_tap(taps, from, taps->offsets[0], true, vectors, lanes, folded);
        int64_t tap = 1;
        for (; tap + 1 < taps->count; tap += 2) {
            fold_tap(taps, from, taps->offsets[tap], false, vectors, lanes, folded);
            fold_tap(taps, from, taps->offsets[tap + 1], false, vectors, lanes, folded);
        }
        if (tap < taps->count) {
            fold_tap(taps, from, taps->offsets[tap], false, vectors, lanes, folded);
        }
    }
    if (taps->mode == QUICK_MAX) {
        taps->probe += vectors == 2 ? folded->sums[0] + folded->sums[1] : folded->sums[0];
    }
}

/* Calls an always-inline function with a constant type and mode, and then with more care if it says
 * that it met NaN. That is rare, so one copy of the careful loops serves all types. */
#define FOR_TYPE_AND_MODE(sweep, function, ...)                                                    \
    ((sweep)->sums ? FOR_FLOAT_TYPE((sweep)->type, function, SUM, __VA_ARGS__)                     \
                   : FOR_FLOAT_TYPE((sweep)->type, function, QUICK_MAX, __VA_ARGS__) &&            \
                         function((sweep)->type, CAREFUL_MAX, __VA_ARGS__))

void KERNEL_NAME(pool_gather)(const PoolSweep *sweep, const PoolLanes *lanes);
void KERNEL_NAME(pool_search)(const PoolSearch *given);
void KERNEL_NAME(pool_bytes)(const PoolSweep *sweep, void *to);
void KERNEL_NAME(pool_slide)(const PoolSlide *slide);
