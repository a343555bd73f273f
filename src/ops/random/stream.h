/* Random numbers by position, so that the threads that draw them do not matter. This is SplitMix64,
 * whose state after n steps is a sum. It is not for cryptography. */
#pragma once

#include "runtime/call.h"

typedef struct RandomStream {
    uint64_t key;
    int bits; /* of each number's fraction, at most 53 */
} RandomStream;

/* With a `seed` attribute, every session gives a node the same series of streams: the next one for
 * each run, and for each iteration of a loop. Without one, every stream is new. */
Status random_stream_open(const Call *call, int bits, RandomStream *stream);

static inline uint64_t random_mix(uint64_t state) {
    state = (state ^ state >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    state = (state ^ state >> 27) * UINT64_C(0x94d049bb133111eb);
    return state ^ state >> 31;
}

/* Uniform from 0 up to, but not including, 1. */
static inline double random_at(RandomStream stream, int64_t position) {
    uint64_t word = random_mix(stream.key + (uint64_t)position * UINT64_C(0x9e3779b97f4a7c15));
    return (double)(int64_t)(word >> 11 & UINT64_MAX << (53 - stream.bits)) * 0x1p-53;
}
