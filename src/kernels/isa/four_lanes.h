/* The primitives that plain C provides well for vectors of four lanes. */
#pragma once

#include "kernels/isa/partial_halves.h"

KERNEL_OUTLINED Vector words_load_some(const void *from, int count) {
    uint32_t words[LANES] = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) {
        if (lane < count) {
            memcpy(&words[lane], (const char *)from + lane * sizeof *words, sizeof *words);
        }
    }
    return (Vector)(BitsVector){words[0], words[1], words[2], words[3]};
}

KERNEL_OUTLINED void words_store_some(void *to, Vector vector, int count) {
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) {
        uint32_t word = ((BitsVector)vector)[lane];
        if (lane < count) {
            memcpy((char *)to + lane * sizeof word, &word, sizeof word);
        }
    }
}

KERNEL_INLINE Vector words_load_first(const void *from, int count) {
    if (count < LANES) {
        return words_load_some(from, count);
    }
    Vector vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

KERNEL_INLINE void words_store_first(void *to, Vector vector, int count) {
    if (count < LANES) {
        words_store_some(to, vector, count);
    } else {
        memcpy(to, &vector, sizeof vector);
    }
}

KERNEL_INLINE BitsVector halves_widen(HalfVector halves) {
    return __builtin_convertvector(halves, BitsVector);
}

KERNEL_INLINE HalfVector halves_narrow(BitsVector bits) {
    return __builtin_convertvector(bits, HalfVector);
}

KERNEL_INLINE void vector_stream(void *to, Vector vector) { memcpy(to, &vector, sizeof vector); }

KERNEL_INLINE void halves_stream(void *to, HalfVector halves) {
    memcpy(to, &halves, sizeof halves);
}

KERNEL_INLINE void vector_stream_fence(void) {}

KERNEL_INLINE bool mask_any(IntVector mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }
