/* Multiplies to 128 bits and folds the halves, in several independent chains. */
#include "base/hash.h"

#include <string.h>

enum { CHAINS = 4 };

/* The fractions of the golden ratio and of the root of 3. Any numbers with mixed bits would do. */
static const uint64_t first_mask = 0x9E3779B97F4A7C15U, second_mask = 0xBB67AE8584CAA73BU;

/* The factors are mixed in again, so that a zero in one does not erase the other. */
static inline uint64_t mix(uint64_t state, uint64_t first, uint64_t second) {
    const uint64_t a = first ^ first_mask;
    const uint64_t b = second ^ second_mask ^ state;
    const __uint128_t product = (__uint128_t)a * b;
    return ((uint64_t)product ^ (uint64_t)(product >> 64)) + (a ^ b);
}

uint64_t hash_number(uint64_t digest, uint64_t number) { return mix(mix(digest, number, 0), 0, 0); }

uint64_t hash_bytes(uint64_t digest, const void *bytes, size_t size) {
    uint64_t states[CHAINS] = {0};
    uint64_t words[2 * CHAINS];
    size_t done = 0;
    for (; size - done >= sizeof words; done += sizeof words) {
#pragma GCC unroll 4
        for (size_t chain = 0; chain < CHAINS; chain++) {
            uint64_t pair[2];
            memcpy(pair, (const char *)bytes + done + chain * sizeof pair, sizeof pair);
            states[chain] = mix(states[chain], pair[0], pair[1]);
        }
    }
    memset(words, 0, sizeof words);
    if (done < size) {
        memcpy(words, (const char *)bytes + done, size - done);
    }
    for (size_t chain = 0; chain < CHAINS; chain++) {
        digest = hash_number(digest, mix(states[chain], words[2 * chain], words[2 * chain + 1]));
    }
    return hash_number(digest, size);
}

uint64_t hash_text(uint64_t digest, const char *text) {
    return hash_bytes(digest, text, text ? strlen(text) + 1 : 0);
}
