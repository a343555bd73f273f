/* Partial access to 16-bit lanes, for instruction sets that have no mask for them. */
#pragma once

KERNEL_INLINE HalfVector halves_load_first(const void *from, int count) {
    HalfVector halves = {0};
    if (count >= LANES) {
        memcpy(&halves, from, sizeof halves);
    } else {
        memcpy(&halves, from, count * sizeof halves[0]);
    }
    return halves;
}

KERNEL_INLINE void halves_store_first(void *to, HalfVector halves, int count) {
    if (count >= LANES) {
        memcpy(to, &halves, sizeof halves);
    } else {
        memcpy(to, &halves, count * sizeof halves[0]);
    }
}
