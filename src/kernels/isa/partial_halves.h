/* Partial access to 16-bit lanes, for instruction sets that have no mask for them. */
#pragma once

KERNEL_OUTLINED HalfVector halves_load_some(const void *from, int count) {
    HalfVector halves = {0};
    memcpy(&halves, from, count * sizeof halves[0]);
    return halves;
}

KERNEL_OUTLINED void halves_store_some(void *to, HalfVector halves, int count) {
    memcpy(to, &halves, count * sizeof halves[0]);
}

KERNEL_INLINE HalfVector halves_load_first(const void *from, int count) {
    if (count < LANES) {
        return halves_load_some(from, count);
    }
    HalfVector halves;
    memcpy(&halves, from, sizeof halves);
    return halves;
}

KERNEL_INLINE void halves_store_first(void *to, HalfVector halves, int count) {
    if (count < LANES) {
        halves_store_some(to, halves, count);
    } else {
        memcpy(to, &halves, sizeof halves);
    }
}
